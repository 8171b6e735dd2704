-- Milliseconds since a shard was first seen. KEYS: its marker.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local since = tonumber(redis.call('GET', KEYS[1]))
if since then return math.max(now - since, 0) end
redis.call('SET', KEYS[1], string.format('%.0f', now))
return 0
