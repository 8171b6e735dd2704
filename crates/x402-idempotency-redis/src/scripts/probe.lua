-- Takes a record through the writes of a purchase and removes it. A script is atomic, so nobody sees
-- the record. KEYS: record, response, open index. ARGV: '1' if writes will be acknowledged.
-- luacheck: read globals write touch
local function clean_up()
  redis.call('DEL', KEYS[1], KEYS[2])
  redis.call('ZREM', KEYS[3], KEYS[1]:sub(-32))
end

local function purchase()
  local first, second = '\1' .. ('a'):rep(16), '\1' .. ('b'):rep(16)
  local claim = { '', first .. 'o', '', '1000', 'response' }
  assert(write(KEYS, claim) == 1, 'an insert did not land')
  assert(type(write(KEYS, claim)) == 'table', 'a second insert did not find the first')
  assert(ARGV[1] ~= '1' or touch(KEYS, { first }) == 1, 'a touch did not find the record')
  assert(write(KEYS, { first, second .. 'e' .. ('\0'):rep(8), '1000', 'keep' }) == 1, 'a swap did not land')
end

-- Nothing is written until it is known that it can be removed.
clean_up()
local succeeded, failure = pcall(purchase)
clean_up()
if succeeded then return 1 end
return redis.error_reply(type(failure) == 'table' and failure.err or failure)
