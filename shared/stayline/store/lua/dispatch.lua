-- Runs the batch. ARGV[1] is a JSON list of operations, each as [name, keys, args]. Their blobs follow ARGV[2].
-- KEYS repeats every key, because Redis Cluster routes by it.

-- Redis cannot return a table with named fields, so each reply is the list: status, JSON or error, name, value, ...
local replies, NO_DATA = {}, {}
for i, operation in ipairs(cjson.decode(ARGV[1])) do
  -- One session's failure must not fail the others in the batch.
  local ok, result, data = pcall(ops[operation[1]], operation[2], operation[3])
  local reply
  if ok then
    reply = { 'ok', result and cjson.encode(result) or '' }
    for name, value in pairs(data or NO_DATA) do reply[#reply + 1], reply[#reply + 2] = name, value end
  elseif type(result) == 'table' then
    reply = { result.refused or 'error', result.err or '' }
  else
    reply = { 'error', tostring(result) }
  end
  replies[i] = reply
end
return replies
