-- KEYS: record, response, open index. ARGV: the expected version.
if redis.call('GETRANGE', KEYS[1], '0', '16') ~= ARGV[1] then return 0 end
redis.call('DEL', KEYS[1], KEYS[2])
redis.call('ZREM', KEYS[3], KEYS[1]:sub(-32))
return 1
