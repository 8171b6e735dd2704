-- KEYS: record, and the response if it is wanted.
local value = redis.call('GET', KEYS[1])
if not value then return false end
-- Only a record that expires, marked with 101, has its age in its time left.
local left = value:byte(18) == 101 and redis.call('PTTL', KEYS[1]) or -1
return { value, KEYS[2] ~= nil and redis.call('GET', KEYS[2]), left < 0 and redis.call('TIME') or left }
