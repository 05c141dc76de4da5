-- Applies changes to one table, if the writer is its newest owner and has missed nothing.
-- KEYS[1]: the table. ARGV: epoch, writes so far (0 starts a refill), 1 if this completes the table,
-- seconds until the table expires (0 for never), then pairs of name and JSON, where empty JSON deletes.
local epoch, writes, whole = string.match(redis.call('HGET', KEYS[1], '') or '', '^(%d+) (%d+) (%d)$')
if epoch and tonumber(epoch) > tonumber(ARGV[1]) then
  return 'fenced'
end
if ARGV[2] ~= '0' and (epoch ~= ARGV[1] or writes ~= ARGV[2]) then
  return 'lost'
end
local function renewed(answer)
  if ARGV[4] ~= '0' then
    redis.call('EXPIRE', KEYS[1], ARGV[4])
  end
  return answer
end
if ARGV[2] ~= '0' and #ARGV == 4 and (whole == '1' or ARGV[3] == '0') then
  return renewed('same')
end
-- First, because a full Redis refuses only the first write of a script.
redis.call('HSET', KEYS[1], '', ARGV[1] .. ' ' .. (ARGV[2] + 1) .. ' ' .. (whole == '1' and '1' or ARGV[3]))
for i = 5, #ARGV, 2 do
  if ARGV[i + 1] == '' then
    redis.call('HDEL', KEYS[1], ARGV[i])
  else
    redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1])
  end
end
return renewed('written')
