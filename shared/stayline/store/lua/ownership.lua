-- What a worker does with one session. See calls/ownership.py, and pool.py for `claim`.

-- An owner's crash counts against a session only while the session is a suspect. A session that crashes workers takes
-- about as long over each, so it is a suspect for twice as long as the shortest-lived earlier owner lasted, within these
-- bounds. Under crashes of another cause, which come at any time, that time thus shrinks until an owner outlasts it.
local MIN_SUSPECT_MS, MAX_SUSPECT_MS = 1000, 10000
local CRASHES_KEPT = 8

-- The `Crash`es of an orphan's latest owners, oldest first. The hash has the present owner's suspicion as 'trial', with
-- the earlier crashes as its 'deaths', and how many suspects that owner has as 'company'.
local function crashes_of(keys, session, orphaned_at)
  local suspicion, suspects, advanced = unpack(redis.call('HMGET', keys.session, 'trial', 'company', 'advanced'))
  suspicion = suspicion and cjson.decode(suspicion) or { began_at = 0, ends_at = 0 }
  local was_suspect = orphaned_at < suspicion.ends_at
  local crashes = was_suspect and suspicion.deaths or {}
  crashes[#crashes + 1] = {
    worker_id = session.owner, claimed_at = suspicion.began_at, served_ms = math.max(orphaned_at - suspicion.began_at, 1),
    uptime_ms = was_suspect and suspicion.uptime_ms or 0, company = was_suspect and tonumber(suspects) or 0,
    advanced = advanced == '1',
  }
  local real = {}
  for i = math.max(#crashes - CRASHES_KEPT + 1, 1), #crashes do
    local back_at = tonumber(redis.call('ZSCORE', keys.survivors, crashes[i].worker_id))
    if not back_at or back_at < crashes[i].claimed_at then real[#real + 1] = crashes[i] end
  end
  return real
end

-- Redis's JSON cannot tell an empty list from an empty table, so none is sent.
local function claimed(suspicion)
  return {
    claimed = true, orphaned = suspicion.orphaned, crashes = suspicion.deaths[1] and suspicion.deaths,
    suspect_ms = suspicion.ends_at - suspicion.began_at,
  }
end

function ops.claim(keys, args)
  local session = find_session(keys.session)
  if session and session.fence == args.fence then
    return claimed(cjson.decode(redis.call('HGET', keys.session, 'trial')))
  end
  if not session or session.closed == 1 then
    redis.call('ZREM', keys.pool, args.session_id)
    refuse('gone')
  end
  local score = redis.call('ZSCORE', keys.pool, args.session_id) or refuse('fenced')
  -- A worker without a lease could never be reaped, and its sessions would be stranded.
  if not redis.call('ZSCORE', keys.workers, args.worker_id) then refuse('fenced') end
  -- An owner clears its fence when it releases a session, so a fence that is still set means that the owner died.
  local orphaned, orphaned_at = session.fence ~= '', score + UNDER_WAY_MS
  local crashes = orphaned and crashes_of(keys, session, orphaned_at) or {}
  if #crashes > args.max_crashes then return { claimed = false, crashes = crashes, waited_ms = now - orphaned_at } end

  local suspect_ms = crashes[1] and MAX_SUSPECT_MS or 0
  for _, crash in ipairs(crashes) do suspect_ms = math.min(suspect_ms, math.max(2 * crash.served_ms, MIN_SUSPECT_MS)) end
  local suspicion = {
    fence = args.fence, orphaned = orphaned, deaths = crashes, began_at = now, ends_at = now + suspect_ms,
    uptime_ms = args.uptime_ms,
  }
  update(keys.session, session, {
    fence = args.fence, owner = args.worker_id, trial = cjson.encode(suspicion), company = 1, advanced = 0,
  })
  redis.call('ZREM', keys.pool, args.session_id)
  redis.call('SADD', keys.owned, args.session_id)
  expire(keys.owned, SHARED_TTL_MS)
  return claimed(suspicion)
end

-- Refuse unless the worker still owns the session. `load` passes no generation, because that is how it learns it.
local function open_owned(keys, args, wanted)
  local session = open_session(keys.session, wanted)
  if session.fence ~= args.fence then refuse('fenced') end
  if args.generation and session.generation ~= args.generation then refuse('moved') end
  return session
end

function ops.check_owner(keys, args)
  open_owned(keys, args)
end

function ops.note_suspects(keys, args)
  open_owned(keys, args)
  update(keys.session, {}, { company = args.count })
end

local function expire_session(keys, args, ttl_ms, ending)
  expire_together(
    { keys.session, keys.output, keys.side, keys.retained, keys.said, keys.images, unpack(keys.inputs) }, ttl_ms)
  follow_session(keys, args.session_id, ttl_ms, ending)
  if ending.reason then -- The session has closed, or is parked. See memory.lua.
    redis.call('ZREMRANGEBYSCORE', keys.dormant, '-inf', now)
    redis.call('ZADD', keys.dormant, now + ttl_ms, args.session_id)
    expire(keys.dormant, SHARED_TTL_MS)
  end
end

function ops.load(keys, args)
  local session = open_owned(keys, args)
  raise_format(keys, session)
  session.age_ms, session.attached = now - session.created_at, session.attached_until > now
  session.is_recorded = (tonumber(redis.call('HGET', keys.record, 'max_backlog')) or 0) > 0
  return session, {
    fields = redis.call('HGETALL', keys.session), items = redis.call('HVALS', keys.items),
    images = redis.call('HGETALL', keys.images),
  }
end

-- Speech that is trimmed away moves to a stream of its own if it is still retained.
local function trim_log(keys, args, trim)
  local after = tonumber(redis.call('HGET', keys.session, 'output_floor')) or 0
  if trim.floor <= after then return end -- The log was dropped while the session was parked.
  if trim.has_retained_speech then
    for _, entry in ipairs(redis.call('XRANGE', keys.output, after + 1, trim.floor)) do
      local values = {}
      for i = 1, #entry[2], 2 do values[entry[2][i]] = entry[2][i + 1] end
      if values.p and tonumber(values.p) >= args.retention_floor then
        redis.call('XADD', keys.said, values.p .. '-1', 'i', values.i, 'a', values.a)
      end
    end
  end
  redis.call('XTRIM', keys.output, 'MINID', trim.floor + 1)
  redis.call('HSET', keys.session, 'output_floor', trim.floor)
end

-- See `LogEntry.as_argument`.
local function write_entry(key, epoch, entry)
  redis.call('XADD', key, entry[1], 'e', epoch, 'd', blob(entry[2]), 'a', blob(entry[3]), unpack(entry[4]))
end

local function write_side(keys, args)
  local side = args.side
  if redis.call('EXISTS', keys.side) == 1 then -- Only a join creates the stream, and gives it an expiry.
    for _, entry in ipairs(side.entries) do write_entry(keys.side, args.epoch, entry) end
  end
  if side.floor then
    side.floor = math.max(side.floor, tonumber(redis.call('HGET', keys.session, 'side_floor')) or 0)
    redis.call('XTRIM', keys.side, 'MINID', side.floor + 1)
  end
  update(keys.session, {}, { side_seq = side.seq, side_floor = side.floor })
end

local NONE = {}

-- What most commits lack: a change to the conversation, the retained speech, the log's start or the epoch, or the end.
local function write_rest(keys, args, session)
  for name, position in pairs(args.put_items or NONE) do redis.call('HSET', keys.items, name, blob(position)) end
  for _, item_id in ipairs(args.drop_items or NONE) do redis.call('HDEL', keys.items, item_id) end
  for id, position in pairs(args.put_images or NONE) do redis.call('HSET', keys.images, id, blob(position)) end
  for _, id in ipairs(args.drop_images or NONE) do redis.call('HDEL', keys.images, id) end
  for _, speech in ipairs(args.retained or NONE) do
    redis.call('XADD', keys.retained, speech.position .. '-1', 'i', speech.item_id, 'a', blob(speech.pcm))
  end
  if args.trim then trim_log(keys, args, args.trim) end
  redis.call('XTRIM', keys.retained, 'MINID', args.retention_floor)
  redis.call('XTRIM', keys.said, 'MINID', args.retention_floor)
  if args.epoch > session.epoch then
    local previous_input, newest_input = unpack(keys.inputs, #keys.inputs - 1)
    redis.call('XADD', previous_input, 'NOMKSTREAM', session.input_seq .. '-2', 'seal', '')
    create_stream(newest_input)
  end
  for _, key in ipairs(keys.spent_inputs) do redis.call('DEL', key) end
  redis.call('XTRIM', keys.inputs[1], 'MINID', args.checkpoint .. '-1')
  update(keys.session, {}, {
    epoch = args.epoch, closed = args.closes and 1 or nil,
    advanced = args.advanced and 1 or nil,
  })
  write_record(keys, args)
  expire_session(keys, args, args.ttl_ms, {
    reason = args.closes and (args.end_reason or ''), is_final = args.closes, transfer_to = args.transfer_to,
  })
  if args.closes then
    redis.call('DEL', keys.retained, keys.said, keys.images, unpack(keys.inputs))
    redis.call('SREM', keys.owned, args.session_id)
  end
end

local FOR_COMMIT = fields({ 'fence' }, {
  'generation', 'commit_no', 'epoch', 'input_seq', 'hung_up', 'attached_until', 'hangup', 'listened_until',
})

function ops.commit(keys, args)
  local session = open_owned(keys, args, FOR_COMMIT)
  if session.commit_no ~= args.commit_no then
    if session.commit_no ~= args.commit_no - 1 or redis.call('SISMEMBER', keys.owned, args.session_id) == 0 then
      refuse('fenced')
    end
    local changes = {
      'commit_no', args.commit_no, 'committed_at', now, 'read_bytes', args.read_bytes, 'output_seq', args.output_seq,
    }
    for name, position in pairs(args.documents) do
      changes[#changes + 1], changes[#changes + 2] = 'doc:' .. name, blob(position)
    end
    redis.call('HSET', keys.session, unpack(changes))
    for _, entry in ipairs(args.output) do write_entry(keys.output, args.epoch, entry) end
    if args.side then write_side(keys, args) end
    if keys.inputs then write_rest(keys, args, session) end
  end
  return {
    session.input_seq, session.hung_up, now - session.attached_until, session.hangup,
    session.hangup > 0 and redis.call('HGET', keys.session, 'parting') or '', session.listened_until > now,
  }
end

function ops.park(keys, args)
  local session = open_owned(keys, args)
  if session.attached_until > now or session.hangup > 0 or session.last_guest_seq > args.read_seq then
    return { parked = false }
  end
  -- A sideband may have woken the session since its caller left. That gives the caller no more time to come back.
  local hung_up, parked_for, parked_until = unpack(
    redis.call('HMGET', keys.session, 'hung_up', 'parked_for', 'parked_until'))
  if tonumber(parked_for) ~= session.attachments then parked_until = now + args.ttl_ms end
  update(keys.session, session, { fence = '', parked_for = session.attachments, parked_until = parked_until })
  redis.call('SREM', keys.owned, args.session_id)
  local ending = { reason = hung_up == '1' and 'caller_hung_up' or 'caller_lost', at = session.attached_until }
  expire_session(keys, args, parked_until - now, ending)
  return { parked = true }
end

function ops.release(keys, args)
  local session = find_session(keys.session)
  if redis.call('SREM', keys.owned, args.session_id) == 0 or not session then return end
  if session.fence == args.fence then update(keys.session, session, { fence = '' }) end
  requeue(keys, args.session_id)
end
