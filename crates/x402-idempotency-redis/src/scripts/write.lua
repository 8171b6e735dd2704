-- Inserts, or swaps if a version is expected. KEYS: record, response, open index.
local expected, value, ttl, response_ttl, response = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local was_open, had_response, condition = false, true, 'XX'

if expected == '' then
  local found = redis.call('MGET', KEYS[1], KEYS[2])
  if found[1] then
    found[3] = redis.call('PTTL', KEYS[1])
    if found[3] < 0 then found[3] = redis.call('TIME') end
    return found
  end
  -- MGET takes a key of another type for absent. NX leaves such a key alone.
  had_response, condition = found[2], 'NX'
else
  local head = redis.call('GETRANGE', KEYS[1], '0', '17')
  local version = head:sub(1, 17)
  if version ~= expected then return version == value:sub(1, 17) and 1 or 0 end
  was_open = head:byte(18) == 111
end

-- Out of memory, only a script's first write is refused, so a refusal leaves nothing behind.
local written
if ttl == '' then
  local now = redis.call('TIME')
  local stamp = struct.pack('>I8', now[1] * 1000 + math.floor(now[2] / 1000))
  written = redis.call('SET', KEYS[1], value .. stamp, condition)
else
  written = redis.call('SET', KEYS[1], value, condition, 'PX', ttl)
end
if not written then return redis.error_reply('WRONGTYPE the key holds something other than a record') end

if response then
  redis.call('SET', KEYS[2], response, 'PX', response_ttl)
elseif response_ttl == 'keep' then
  if ttl ~= '' then redis.call('PEXPIRE', KEYS[2], ttl, 'LT') end
elseif had_response then
  redis.call('DEL', KEYS[2])
end

if value:byte(18) == 111 then
  if not was_open then redis.call('ZADD', KEYS[3], '0', KEYS[1]:sub(-32)) end
elseif was_open then
  redis.call('ZREM', KEYS[3], KEYS[1]:sub(-32))
end
return 1
