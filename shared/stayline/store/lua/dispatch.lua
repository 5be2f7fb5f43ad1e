-- ARGV[1] lists the batch as [name, keys, arguments, number of blobs]; the blobs follow it in order.
-- KEYS repeats every key, which is what Redis Cluster routes by.

-- No operation reads or writes a session or a job of a newer format, whose other fields may mean anything.
local function run(name, k, a, blobs)
  if k.session and (tonumber(redis.call('HGET', k.session, 'format')) or 0) > FORMAT then
    return { refused = 'newer' }
  end
  return ops[name](k, a, blobs)
end

local replies = {}
local next_blob = 2
for i, call in ipairs(cjson.decode(ARGV[1])) do
  local blobs = {}
  for j = 1, call[4] do blobs[j] = ARGV[next_blob + j - 1] end
  next_blob = next_blob + call[4]

  -- One session's failure must not fail the others in the batch.
  local ok, result, data = pcall(run, call[1], call[2], call[3], blobs)
  if ok then
    replies[i] = { result.refused or 'ok', cjson.encode(result), data or {} }
  else
    replies[i] = { 'error', type(result) == 'table' and result.err or tostring(result), {} }
  end
end
return replies
