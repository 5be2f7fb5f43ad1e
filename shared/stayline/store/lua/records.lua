-- A call's record, which outlasts its session: a hash, its items, streams of events and sound, and its images.
-- See calls/records.py.

-- How long a record is kept for exports that keep failing.
local EXPORT_PATIENCE_MS = 3 * 24 * 3600 * 1000
local FIRST_EXPORT_MS = 1000
-- Images may fill only this share of the backlog, so that they cannot crowd out other calls' sound.
local IMAGE_BACKLOG_SHARE = 0.75

-- Until a worker's first commit, it expires with the session: a call that never began leaves nothing.
local function open_record(keys, args)
  local plan = args.record
  update(keys.record, {}, {
    tenant = args.tenant, model = args.model, dialect = args.dialect, metadata = blob(plan.metadata), created_at = now,
    lapses_at = now + args.ttl_ms, ttl_ms = plan.ttl_ms, pending = plan.pending, max_fact_bytes = plan.max_event_bytes,
    max_backlog = plan.max_backlog_bytes, max_images = plan.max_images, phone = plan.phone and blob(plan.phone),
    agent = plan.agent and blob(plan.agent), outcome_plan = plan.outcome_plan and blob(plan.outcome_plan),
  })
  expire(keys.record, args.ttl_ms)
  redis.call('ZADD', keys.tenant_records, 0, args.session_id)
  expire(keys.tenant_records, plan.ttl_ms + EXPORT_PATIENCE_MS)
  for _, exports in ipairs(keys.exports) do
    redis.call('ZADD', exports, now + FIRST_EXPORT_MS, args.session_id)
    expire(exports, SHARED_TTL_MS + EXPORT_PATIENCE_MS)
  end
end

local function keys_of_record(keys)
  return { keys.record, keys.items, keys.events, keys.sound, keys.kept_images, keys.waiting_images }
end

local function keep_record(keys)
  local ttl_ms, lapses_at, ended_at, pending, archived = unpack(
    redis.call('HMGET', keys.record, 'ttl_ms', 'lapses_at', 'ended_at', 'pending', 'archived'))
  local kept_ms = pending ~= '0' and math.max(ttl_ms, EXPORT_PATIENCE_MS) or archived and 0 or ttl_ms
  local kept_until = math.max(lapses_at, (ended_at or lapses_at) + kept_ms)
  expire_together(keys_of_record(keys), kept_until - now)
end

local function add_to_backlog(keys, session_id, bytes)
  if redis.call('HINCRBY', keys.backlog, session_id, bytes) <= 0 then redis.call('HDEL', keys.backlog, session_id) end
  if redis.call('HINCRBY', keys.backlog, 'total', bytes) <= 0 then redis.call('DEL', keys.backlog) end
  expire(keys.backlog, SHARED_TTL_MS + EXPORT_PATIENCE_MS)
end

local function clear_backlog(keys, session_id)
  local bytes = redis.call('HGET', keys.backlog, session_id)
  if bytes then add_to_backlog(keys, session_id, -bytes) end
end

local function backlog_has_room(keys, bytes, limit)
  return (redis.call('HGET', keys.backlog, 'total') or 0) + bytes <= limit
end

-- The set `kept_images` has the id of each image of a record. Its JPEG is in `waiting_images` until it is archived.
local function keep_image(keys, session_id, image_id, jpeg, max_backlog)
  if redis.call('SISMEMBER', keys.kept_images, image_id) == 1 then return end
  local max_images = tonumber(redis.call('HGET', keys.record, 'max_images')) or 0
  local is_full = redis.call('SCARD', keys.kept_images) >= max_images
  if is_full or not backlog_has_room(keys, #jpeg, max_backlog * IMAGE_BACKLOG_SHARE) then
    return redis.call('HSET', keys.record, 'lacks_images', 1)
  end
  redis.call('SADD', keys.kept_images, image_id)
  redis.call('HSET', keys.waiting_images, image_id, jpeg)
  add_to_backlog(keys, session_id, #jpeg)
end

local function free_waiting_image(keys, session_id, image_id)
  local bytes = redis.call('HSTRLEN', keys.waiting_images, image_id)
  if redis.call('HDEL', keys.waiting_images, image_id) == 1 then add_to_backlog(keys, session_id, -bytes) end
end

local function erase_image(keys, session_id, image_id)
  if redis.call('SREM', keys.kept_images, image_id) == 0 then return end
  free_waiting_image(keys, session_id, image_id)
  redis.call('HSET', keys.record, 'has_erased_images', 1)
end

-- A commit's share of the record. What is past a limit is left out, and the record says so.
local function write_record(keys, args)
  local max_fact_bytes, max_backlog = unpack(redis.call('HMGET', keys.record, 'max_fact_bytes', 'max_backlog'))
  if not max_fact_bytes then return end
  local id = args.generation .. '-' .. args.commit_no
  if args.documents.config then redis.call('HSET', keys.record, 'config', blob(args.documents.config)) end
  if args.answered_by then redis.call('HSET', keys.record, 'answered_by', args.answered_by) end
  if args.events then
    if redis.call('HINCRBY', keys.record, 'fact_bytes', #blob(args.events)) <= tonumber(max_fact_bytes) then
      redis.call('XADD', keys.events, id, 'd', blob(args.events))
    else
      redis.call('HSET', keys.record, 'lacks_facts', 1)
    end
  end
  if args.lacks_sound then redis.call('HSET', keys.record, 'lacks_sound', 1) end
  if args.sound then
    local bytes = #blob(args.sound)
    if backlog_has_room(keys, bytes, tonumber(max_backlog)) then
      redis.call('XADD', keys.sound, id, 'd', blob(args.sound))
      add_to_backlog(keys, args.session_id, bytes)
    else
      redis.call('HSET', keys.record, 'lacks_sound', 1)
    end
  end
  for _, image_id in ipairs(args.erased_images or {}) do erase_image(keys, args.session_id, image_id) end
  for image_id, position in pairs(args.recorded_images or {}) do
    keep_image(keys, args.session_id, image_id, blob(position), tonumber(max_backlog))
  end
end

-- The session now expires in `ttl_ms`. `ending` has how the call has ended, or how it will have if it expires.
local function follow_session(keys, session_id, ttl_ms, ending)
  if redis.call('EXISTS', keys.record) == 0 then return expire(keys.items, ttl_ms) end
  update(keys.record, {}, {
    format = FORMAT, lapses_at = now + ttl_ms, end_reason = ending.reason or '', last_at = ending.at or now,
    ended_at = ending.is_final and now or nil, transfer_to = ending.transfer_to,
  })
  keep_record(keys)
  for _, exports in ipairs(ending.reason and keys.exports or {}) do
    redis.call('ZADD', exports, 'XX', 'LT', ending.is_final and now or now + ttl_ms, session_id)
  end
end

local function has_ended(keys)
  return redis.call('HEXISTS', keys.record, 'ended_at') == 1 or redis.call('EXISTS', keys.session) == 0
end

-- The fields of a `RecordHeader`. Another tenant's record counts as gone.
local function header_of(keys, tenants)
  local names = {
    'tenant', 'model', 'dialect', 'metadata', 'end_reason', 'phone', 'transfer_to', 'agent', 'outcome',
    'carrier_call_id', 'answered_by',
  }
  local numbers = {
    'created_at', 'last_at', 'ended_at', 'lapses_at', 'max_backlog', 'archived', 'lacks_facts', 'lacks_sound',
    'outcome_at', 'has_recording', 'answered_at', 'lacks_images', 'has_erased_images',
  }
  local header = { now = now, ended = has_ended(keys) }
  for i, value in ipairs(redis.call('HMGET', keys.record, unpack(names))) do header[names[i]] = value or '' end
  for i, value in ipairs(redis.call('HMGET', keys.record, unpack(numbers))) do
    header[numbers[i]] = tonumber(value) or 0
  end
  if header.last_at == 0 or is_anothers(header.tenant, tenants) then refuse('gone') end
  header.connected = not header.ended and tonumber(redis.call('HGET', keys.session, 'attached_until')) > now
  return header
end

-- A record has the format of the worker that last wrote to it. Its session may have been raised since.
local function is_newer_record(keys)
  local function format_of(key) return tonumber(redis.call('HGET', key, 'format')) or 1 end
  return math.max(format_of(keys.record), format_of(keys.session)) > FORMAT
end

function ops.read_record(keys, args)
  if args.with_items and is_newer_record(keys) then refuse('newer') end
  return header_of(keys, args.tenants), args.with_items and {
    config = redis.call('HGET', keys.record, 'config') or '', items = redis.call('HVALS', keys.items),
    outcome_plan = redis.call('HGET', keys.record, 'outcome_plan') or '',
    kept_images = redis.call('SMEMBERS', keys.kept_images),
  } or nil
end

function ops.list_record_images(keys, args)
  header_of(keys, args.tenants)
  return nil, { kept = redis.call('SMEMBERS', keys.kept_images), waiting = redis.call('HKEYS', keys.waiting_images) }
end

function ops.read_record_image(keys, args)
  header_of(keys, args.tenants)
  return { kept = redis.call('SISMEMBER', keys.kept_images, args.image_id) == 1 }, {
    jpeg = redis.call('HGET', keys.waiting_images, args.image_id) or '',
  }
end

function ops.list_records(keys, args)
  if args.renews then redis.call('PEXPIREAT', keys.tenant_records, now + EXPORT_PATIENCE_MS, 'GT') end
  local range = args.newest_first and 'ZREVRANGEBYLEX' or 'ZRANGEBYLEX'
  return nil, { ids = redis.call(range, keys.tenant_records, args.first, args.last, 'LIMIT', 0, args.count) }
end

function ops.delete_record(keys, args)
  if not header_of(keys, args.tenants).ended then return { deleted = false } end
  redis.call('DEL', unpack(keys.to_delete))
  for _, index in ipairs(keys.indexes) do redis.call('ZREM', index, args.session_id) end
  clear_backlog(keys, args.session_id)
  return { deleted = true }
end

-- Unlist a record that has expired. With `sheds`, also delete one that has ended and that no export needs.
function ops.tidy_record(keys, args)
  local pending = redis.call('HGET', keys.record, 'pending')
  if args.sheds and pending == '0' and redis.call('EXISTS', keys.session) == 0 then
    redis.call('DEL', unpack(keys_of_record(keys)))
  elseif pending then
    return { removed = false }
  end
  redis.call('ZREM', keys.tenant_records, args.session_id)
  return { removed = true }
end
