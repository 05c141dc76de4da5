-- Adds jobs to the streams, unless a later owner has the shard or Redis has lost what was added before.
-- KEYS[1]: the shard's marker. ARGV: the epoch, and 1 to set the marker anew. Each job follows as two keys, its
-- stream and its guard, and three arguments: field, value, and the guard's milliseconds, where 0 is no guard.
local owner = redis.call('GET', KEYS[1])
if owner and tonumber(owner) > tonumber(ARGV[1]) then
  return 0
elseif ARGV[2] == '1' then
  redis.call('SET', KEYS[1], ARGV[1])
elseif owner ~= ARGV[1] then
  return 0
end
for job = 1, (#KEYS - 1) / 2 do
  local field, value, guard = ARGV[3 * job], ARGV[3 * job + 1], ARGV[3 * job + 2]
  if guard == '0' or redis.call('SET', KEYS[2 * job + 1], '', 'NX', 'PX', guard) then
    redis.call('XADD', KEYS[2 * job], '*', field, value)
  end
end
return 1
