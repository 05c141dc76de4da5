-- Applies changes to one ledger, if the writer is its newest owner and has missed nothing.
-- KEYS: the hash of rows, and the sorted set of their places. ARGV: epoch, writes so far (0 empties the
-- ledger), 1 if it is whole after this, then triples of name, place and JSON, where an empty place deletes.
local epoch, writes, whole = string.match(redis.call('HGET', KEYS[1], '') or '', '^(%d+) (%d+) (%d)$')
if epoch and tonumber(epoch) > tonumber(ARGV[1]) then
  return 'fenced'
end
if ARGV[2] == '0' then
  redis.call('HSET', KEYS[1], '', '')
  redis.call('UNLINK', KEYS[1], KEYS[2])
elseif epoch ~= ARGV[1] or writes ~= ARGV[2] then
  return 'lost'
elseif #ARGV == 3 and whole == ARGV[3] then
  return 'same'
end
-- First, because a full Redis refuses only the first write of a script.
redis.call('HSET', KEYS[1], '', ARGV[1] .. ' ' .. (ARGV[2] + 1) .. ' ' .. ARGV[3])
for i = 4, #ARGV, 3 do
  local old = redis.call('HGET', KEYS[1], ARGV[i])
  local was = old and string.sub(old, 1, string.find(old, '\n', 1, true) - 1) or ''
  if was ~= ARGV[i + 1] then
    if old then redis.call('ZREM', KEYS[2], was) end
    if ARGV[i + 1] ~= '' then redis.call('ZADD', KEYS[2], 0, ARGV[i + 1]) end
  end
  if ARGV[i + 1] == '' then
    redis.call('HDEL', KEYS[1], ARGV[i])
  else
    redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1] .. '\n' .. ARGV[i + 2])
  end
end
return 'written'
