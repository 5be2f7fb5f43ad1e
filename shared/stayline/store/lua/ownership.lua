-- What a worker does with one session. See calls/ownership.py, and pool.py for `claim`.

-- A commit that only adds to the log renews the keys' expiry no more often than this.
local EXPIRY_SLACK_MS = 500

function ops.claim(keys, args)
  local session = find_session(keys.session)
  if session and session.fence == args.fence then return session end
  if not session or session.closed == 1 then
    redis.call('ZREM', keys.pool, args.session_id)
    refuse('gone')
  end
  if not redis.call('ZSCORE', keys.pool, args.session_id) then refuse('fenced') end
  -- A worker without a lease could never be reaped, and its sessions would be stranded.
  if not redis.call('ZSCORE', keys.workers, args.worker_id) then refuse('fenced') end
  -- An owner clears its fence when it releases a session, so a fence that is still set means that the owner died.
  local orphaned = session.fence ~= ''
  local strikes = session.strikes + (orphaned and 1 or 0)
  if strikes == args.unless_strikes then refuse('fenced') end
  update(keys.session, session, {
    fence = args.fence, owner = args.worker_id, strikes = strikes, struck_at = orphaned and now or nil,
  })
  redis.call('ZREM', keys.pool, args.session_id)
  redis.call('SADD', keys.owned, args.session_id)
  redis.call('PEXPIRE', keys.owned, SHARED_TTL_MS)
  session.orphaned = orphaned
  return session
end

-- Refuse unless the worker still owns the session. `load` passes no generation, because that is how it learns it.
local function open_owned(keys, args)
  local session = open_session(keys.session)
  if session.fence ~= args.fence then refuse('fenced') end
  if args.generation and session.generation ~= args.generation then refuse('moved') end
  return session
end

local function expire_session(keys, ttl_ms)
  expire_together({ keys.session, keys.items, keys.output, keys.recording, unpack(keys.inputs) }, ttl_ms)
end

function ops.load(keys, args)
  local session = open_owned(keys, args)
  session.age_ms, session.attached = now - session.created_at, session.attached_until > now
  return session, { fields = redis.call('HGETALL', keys.session), items = redis.call('HVALS', keys.items) }
end

local function write_commit(keys, args, session)
  local changes = {
    commit_no = args.commit_no, committed_at = now, epoch = args.epoch, read_bytes = args.read_bytes,
    output_seq = args.output_seq, output_floor = args.output_floor, closed = args.closes and 1 or nil,
    strikes = now - session.struck_at >= args.clear_strikes_after_ms and 0 or nil,
  }
  for _, document in ipairs(args.documents) do changes['doc:' .. document.name] = blob(document.data) end
  local old_epoch, old_floor = session.epoch, session.output_floor
  -- Most commits only add to the log. The others may create a key, which must never be without an expiry.
  local keeps_expiry = #args.put_items + #args.recorded == 0 and args.epoch == old_epoch and args.commit_no > 1
    and not args.closes and now + args.ttl_ms - redis.call('PEXPIRETIME', keys.output) < EXPIRY_SLACK_MS
  update(keys.session, session, changes)

  for _, item in ipairs(args.put_items) do redis.call('HSET', keys.items, item.id, blob(item.data)) end
  for _, item_id in ipairs(args.drop_items) do redis.call('HDEL', keys.items, item_id) end
  for _, entry in ipairs(args.output) do
    redis.call('XADD', keys.output, entry.seq .. '-1', 'e', args.epoch, 'k', entry.kind, 'd', blob(entry.data))
  end
  for _, speech in ipairs(args.recorded) do
    redis.call('XADD', keys.recording, speech.position .. '-1', 'i', speech.item_id, 'a', blob(speech.pcm))
  end
  if #args.recorded > 0 then redis.call('XTRIM', keys.recording, 'MINID', args.recording_floor) end
  if args.output_floor > old_floor then redis.call('XTRIM', keys.output, 'MINID', args.output_floor + 1) end

  local oldest_input = keys.inputs[1]
  if args.epoch > old_epoch then
    local previous_input, newest_input = unpack(keys.inputs, #keys.inputs - 1)
    redis.call('XADD', previous_input, 'NOMKSTREAM', session.input_seq .. '-2', 'seal', '')
    create_stream(newest_input)
  end
  for _, key in ipairs(keys.spent_inputs) do redis.call('DEL', key) end
  redis.call('XTRIM', oldest_input, 'MINID', args.checkpoint .. '-1')

  if not keeps_expiry then expire_session(keys, args.ttl_ms) end
  if args.closes then redis.call('SREM', keys.owned, args.session_id) end
end

function ops.commit(keys, args)
  local session = open_owned(keys, args)
  if session.commit_no ~= args.commit_no then
    if session.commit_no ~= args.commit_no - 1 or redis.call('SISMEMBER', keys.owned, args.session_id) == 0 then
      refuse('fenced')
    end
    write_commit(keys, args, session)
  end
  return {
    input_seq = session.input_seq, hung_up = session.hung_up, evicted = session.evicted, strikes = session.strikes,
    detached_ms = now - session.attached_until,
  }
end

function ops.park(keys, args)
  local session = open_owned(keys, args)
  if session.attached_until > now or session.evicted == 1 then return { parked = false } end
  update(keys.session, session, { fence = '' })
  redis.call('SREM', keys.owned, args.session_id)
  expire_session(keys, args.ttl_ms)
  return { parked = true }
end

function ops.release(keys, args)
  local session = redis.call('SREM', keys.owned, args.session_id) == 1 and find_session(keys.session)
  if not session then return end
  if session.fence == args.fence then update(keys.session, session, { fence = '' }) end
  requeue(keys, args.session_id)
end
