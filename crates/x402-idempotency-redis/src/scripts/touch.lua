-- If the record is at this version, writes its first byte again, which changes nothing but gives a
-- following WAIT something to wait for. KEYS: record. ARGV: the version.
if redis.call('GETRANGE', KEYS[1], '0', '16') ~= ARGV[1] then return 0 end
redis.call('SETRANGE', KEYS[1], '0', ARGV[1]:sub(1, 1))
return 1
