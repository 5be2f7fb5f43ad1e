-- Runs the batch. ARGV[1] is a JSON list of operations, and the rest of ARGV is their blobs.
-- KEYS repeats every key, because Redis Cluster routes by it.

local function run(operation)
  -- A session or a job of a newer format is neither read nor written: its other fields may mean anything.
  local session_key = operation.keys.session
  if session_key and (tonumber(redis.call('HGET', session_key, 'format')) or 0) > FORMAT then refuse('newer') end
  return ops[operation.name](operation.keys, operation.args)
end

-- Redis cannot return a table with named fields, so each reply is the list: status, JSON or error, name, value, ...
local replies, NO_DATA = {}, {}
for i, operation in ipairs(cjson.decode(ARGV[1])) do
  -- One session's failure must not fail the others in the batch.
  local ok, result, data = pcall(run, operation)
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
