-- The files of this folder are joined into one script, which runs a batch of operations (dispatch.lua).
-- batcher.py puts FORMAT, the version of what is stored, in front of them.
--
-- An operation is a function of `k` (its keys, by name), `a` (its arguments, by name) and `blobs` (binary
-- arguments). It returns a table for the caller, and may return a second value with binary data.
-- Two rules hold for all of them:
--   * Lua does not roll back, so every check comes before the first write.
--   * Running it again after a lost reply changes nothing.

local ops = {}

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- Keys that are shared between sessions outlast any session that they name.
local SHARED_TTL_MS = 25 * 3600 * 1000
local BELL_TTL_MS = 10000
-- How much older a session that is under way looks in its pool.
local UNDER_WAY_MS = 1e12
local JUMP = 1000000
local JUMPS_KEPT = 8

local run_id
local function this_redis()
  run_id = run_id or string.match(redis.call('INFO', 'server'), 'run_id:(%x+)')
  return run_id
end

local TEXTS = { 'run_id', 'fence', 'owner', 'attachment', 'jumps' }
local NUMBERS = {
  'created_at', 'generation', 'epoch', 'closed', 'evicted', 'strikes', 'struck_at',
  'attached_until', 'attachments', 'hung_up', 'input_seq', 'input_bytes', 'client_seq', 'audio_bytes',
  'commit_no', 'committed_at', 'read_bytes', 'output_seq', 'output_floor',
}
local FIELDS = { unpack(TEXTS) }
for _, name in ipairs(NUMBERS) do FIELDS[#FIELDS + 1] = name end

local function set(key, session, changes)
  local flat = {}
  for name, value in pairs(changes) do
    session[name] = value
    flat[#flat + 1] = name
    flat[#flat + 1] = value
  end
  redis.call('HSET', key, unpack(flat))
end

-- This Redis may lack the last writes that another one acknowledged, so event numbers beyond `output_seq`
-- may be in a client's hands. No session says more than one thing a microsecond: its age is past them all.
local function move_here(key, session)
  local target = math.max((now - session.created_at) * 1000, session.output_seq) + JUMP
  local jumps = session.jumps == '' and {} or cjson.decode(session.jumps)
  jumps[#jumps + 1] = { session.output_seq, target }
  if #jumps > JUMPS_KEPT then table.remove(jumps, 1) end
  set(key, session, {
    run_id = this_redis(),
    generation = session.generation + 1,
    output_seq = target,
    jumps = cjson.encode(jumps),
  })
end

-- The small fields of a session, or nil if it is gone. Every operation on a session starts here.
local function open(key)
  local values = redis.call('HMGET', key, unpack(FIELDS))
  if not values[1] then return nil end
  local session = {}
  for i, name in ipairs(FIELDS) do
    if i <= #TEXTS then session[name] = values[i] or '' else session[name] = tonumber(values[i]) or 0 end
  end
  if session.run_id ~= this_redis() then move_here(key, session) end
  return session
end

local function expire_together(keys, ttl_ms)
  for _, key in ipairs(keys) do redis.call('PEXPIREAT', key, now + ttl_ms) end
end

-- Appends never create a stream, for it would have no expiry: it is made ahead of them, empty.
local function create_stream(key)
  redis.call('DEL', key)
  redis.call('XADD', key, 'MAXLEN', 0, '0-1', 'x', '')
end

local function ring(key)
  redis.call('XADD', key, 'MAXLEN', 1, '*', 'x', '')
  redis.call('PEXPIRE', key, BELL_TTL_MS)
end

-- Offer a session to the workers. One that is under way goes ahead of every new one.
local function enqueue(k, session_id, under_way)
  if redis.call('ZADD', k.pool, 'NX', under_way and now - UNDER_WAY_MS or now, session_id) == 1 then
    redis.call('PEXPIRE', k.pool, SHARED_TTL_MS)
    ring(k.bell)
  end
end

function ops.ring(k)
  ring(k.bell)
  return {}
end

