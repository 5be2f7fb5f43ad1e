-- batcher.py joins this folder's files into one script, which runs a batch of operations (dispatch.lua).
-- In front of them it defines FORMAT, the version of what is stored.
--
-- An operation takes `keys` and `args` under the names that its Python function passes. It returns a table, which
-- is sent as JSON, and may return a second table of lists and binary values. Two rules hold for all operations:
--   * Lua does not roll back, so every check comes before the first write.
--   * Running one again after a lost reply changes nothing.

local ops = {}

local seconds, microseconds = unpack(redis.call('TIME'))
local now = seconds * 1000 + math.floor(microseconds / 1000)

-- Keys that are shared between sessions outlast any session that they name.
local SHARED_TTL_MS = 25 * 3600 * 1000
local SIGNAL_TTL_MS = 10000
-- A pool is sorted by time. A session that is under way is backdated by this much, to go before every new one.
local UNDER_WAY_MS = 1e12
-- For `jump_numbers`: how far past the estimate it jumps, and how many jumps a session remembers.
local JUMP_MARGIN = 1000000
local JUMPS_KEPT = 8

-- End the operation. batcher.py turns each reason into an exception.
local function refuse(reason) error({ refused = reason }) end

-- The bytes of an argument that Python passed as a `Blob`.
local function blob(position) return ARGV[position] end

local run_id
local function this_redis()
  run_id = run_id or string.match(redis.call('INFO', 'server'), 'run_id:(%x+)')
  return run_id
end

local function check_memory(max_share)
  local memory = redis.call('INFO', 'memory')
  local limit = tonumber(string.match(memory, '\nmaxmemory:(%d+)'))
  if limit > 0 and tonumber(string.match(memory, '\nused_memory:(%d+)')) > max_share * limit then refuse('full') end
end

local TEXTS = { 'run_id', 'fence', 'owner', 'attachment', 'jumps' }
local NUMBERS = {
  'created_at', 'generation', 'epoch', 'closed', 'evicted', 'strikes', 'struck_at',
  'attached_until', 'attachments', 'hung_up', 'input_seq', 'input_bytes', 'client_seq', 'audio_bytes',
  'commit_no', 'committed_at', 'read_bytes', 'output_seq', 'output_floor',
}
local FIELDS = { unpack(TEXTS) }
for _, name in ipairs(NUMBERS) do FIELDS[#FIELDS + 1] = name end

-- Write `changes` to the hash at `key`, and to `copy`, the operation's own table of that hash.
local function update(key, copy, changes)
  local flat = {}
  for name, value in pairs(changes) do
    copy[name] = value
    flat[#flat + 1] = name
    flat[#flat + 1] = value
  end
  redis.call('HSET', key, unpack(flat))
end

-- After a failover or a restart, Redis may lack writes that were acknowledged, so a client may have seen event
-- numbers beyond `output_seq`. Go on from the session's age in microseconds, which is higher than any of them.
local function jump_numbers(key, session)
  local target = math.max((now - session.created_at) * 1000, session.output_seq) + JUMP_MARGIN
  local jumps = session.jumps == '' and {} or cjson.decode(session.jumps)
  jumps[#jumps + 1] = { session.output_seq, target } -- The stored form, which `LogState.locate` reads.
  if #jumps > JUMPS_KEPT then table.remove(jumps, 1) end
  update(key, session, {
    run_id = this_redis(), generation = session.generation + 1, output_seq = target, jumps = cjson.encode(jumps),
  })
end

-- A session's TEXTS and NUMBERS, or nil if it is gone. The first read after a failover starts a new generation.
local function find_session(key)
  local values = redis.call('HMGET', key, unpack(FIELDS))
  if not values[1] then return nil end
  local session = {}
  for i, name in ipairs(FIELDS) do
    if i <= #TEXTS then session[name] = values[i] or '' else session[name] = tonumber(values[i]) or 0 end
  end
  if session.run_id ~= this_redis() then jump_numbers(key, session) end
  return session
end

local function open_session(key) return find_session(key) or refuse('gone') end

local function expire_together(keys, ttl_ms)
  for _, key in ipairs(keys) do redis.call('PEXPIREAT', key, now + ttl_ms) end
end

-- A stream that an append created would have no expiry, so each is created beforehand, empty.
local function create_stream(key)
  redis.call('DEL', key)
  redis.call('XADD', key, 'MAXLEN', 0, '0-1', 'x', '')
end

-- Wake every reader that is blocked on the stream `keys.signal`.
function ops.signal(keys)
  redis.call('XADD', keys.signal, 'MAXLEN', 1, '*', 'x', '')
  redis.call('PEXPIRE', keys.signal, SIGNAL_TTL_MS)
end

-- Put a session into its model's pool, for a worker to claim.
local function enqueue(keys, session_id, score)
  if redis.call('ZADD', keys.pool, 'NX', score, session_id) == 1 then
    redis.call('PEXPIRE', keys.pool, SHARED_TTL_MS)
    ops.signal(keys)
  end
end

local function requeue(keys, session_id) enqueue(keys, session_id, now - UNDER_WAY_MS) end
