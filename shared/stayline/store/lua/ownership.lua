-- What a worker does with one session. See ownership.py.

local EXPIRY_SLACK_MS = 500

function ops.claim(k, a)
  local session = open(k.session)
  if session and session.fence == a.fence then return session end
  if not session or session.closed == 1 then
    redis.call('ZREM', k.pool, a.session_id)
    return { refused = 'gone' }
  end
  -- An owner that is not registered could never be reaped, and its sessions would be stranded.
  if not redis.call('ZSCORE', k.pool, a.session_id) or not redis.call('ZSCORE', k.workers, a.worker_id) then
    return { refused = 'fenced' }
  end
  -- An owner that lets go clears its fence. One that is still there belongs to an owner that died.
  local orphaned = session.fence ~= ''
  local strikes = session.strikes + (orphaned and 1 or 0)
  if strikes == a.shun_strikes then return { refused = 'fenced' } end
  set(k.session, session, { fence = a.fence, owner = a.worker_id, strikes = strikes, struck_at = orphaned and now or nil })
  redis.call('ZREM', k.pool, a.session_id)
  redis.call('SADD', k.owned, a.session_id)
  redis.call('PEXPIRE', k.owned, SHARED_TTL_MS)
  session.orphaned = orphaned
  return session
end

-- The session if the caller still owns it, or else a refusal. A load names no generation: it asks for it.
local function open_owned(k, a)
  local session = open(k.session)
  if not session then return { refused = 'gone' } end
  if session.fence ~= a.fence then return { refused = 'fenced' } end
  if a.generation and session.generation ~= a.generation then return { refused = 'moved' } end
  return session
end

function ops.load(k, a)
  local session = open_owned(k, a)
  if session.refused then return session end
  session.age_ms = now - session.created_at
  session.attached = session.attached_until > now
  return session, { redis.call('HGETALL', k.session), redis.call('HVALS', k.items) }
end

local function write_commit(k, a, blobs, session)
  local taken = 0
  local function blob()
    taken = taken + 1
    return blobs[taken]
  end

  local changes = {
    commit_no = a.commit_no, committed_at = now, epoch = a.epoch, read_bytes = a.read_bytes,
    output_seq = a.output_seq, output_floor = a.output_floor, closed = a.closes and 1 or nil,
    strikes = now - session.struck_at >= a.forgive_ms and 0 or nil,
  }
  for _, name in ipairs(a.documents) do changes['doc:' .. name] = blob() end
  local old_epoch, old_floor = session.epoch, session.output_floor
  -- Most commits only add to the log. The others may make a key, which must never be without an expiry.
  local is_routine = #a.put_items + #a.recorded == 0 and a.epoch == old_epoch and a.commit_no > 1 and not a.closes
    and now + a.ttl_ms - redis.call('PEXPIRETIME', k.output) < EXPIRY_SLACK_MS
  set(k.session, session, changes)

  for _, id in ipairs(a.put_items) do redis.call('HSET', k.items, id, blob()) end
  for _, id in ipairs(a.drop_items) do redis.call('HDEL', k.items, id) end
  for _, entry in ipairs(a.output) do
    redis.call('XADD', k.output, entry[1] .. '-1', 'e', a.epoch, 'k', entry[2], 'd', blob())
  end
  for _, piece in ipairs(a.recorded) do
    redis.call('XADD', k.recording, piece[1] .. '-1', 'i', piece[2], 'a', blob())
  end
  if #a.recorded > 0 then redis.call('XTRIM', k.recording, 'MINID', a.recording_floor) end
  if a.output_floor > old_floor then redis.call('XTRIM', k.output, 'MINID', a.output_floor + 1) end

  if a.epoch > old_epoch then
    redis.call('XADD', k.inputs[#k.inputs - 1], 'NOMKSTREAM', session.input_seq .. '-2', 'seal', '')
    create_stream(k.inputs[#k.inputs])
  end
  for _, key in ipairs(k.spent_inputs) do redis.call('DEL', key) end
  redis.call('XTRIM', k.inputs[1], 'MINID', a.checkpoint .. '-1')

  if not is_routine then expire_together({ k.session, k.items, k.output, k.recording, unpack(k.inputs) }, a.ttl_ms) end
  if a.closes then redis.call('SREM', k.owned, a.session_id) end
end

function ops.commit(k, a, blobs)
  local session = open_owned(k, a)
  if session.refused then return session end
  if session.commit_no ~= a.commit_no then
    if session.commit_no ~= a.commit_no - 1 or redis.call('SISMEMBER', k.owned, a.session_id) == 0 then
      return { refused = 'fenced' }
    end
    write_commit(k, a, blobs, session)
  end
  return {
    input_seq = session.input_seq, hung_up = session.hung_up, evicted = session.evicted, strikes = session.strikes,
    detached_ms = now - session.attached_until,
  }
end

-- Let go of a session that nobody is listening to. The next append puts it back into the pool.
function ops.park(k, a)
  local session = open_owned(k, a)
  if session.refused then return session end
  if session.attached_until > now or session.evicted == 1 then return { parked = false } end
  set(k.session, session, { fence = '' })
  redis.call('SREM', k.owned, a.session_id)
  expire_together({ k.session, k.items, k.output, k.recording, unpack(k.inputs) }, a.ttl_ms)
  return { parked = true }
end

function ops.release(k, a)
  if redis.call('SREM', k.owned, a.session_id) == 0 then return {} end
  local session = open(k.session)
  if not session then return {} end
  if session.fence == a.fence then set(k.session, session, { fence = '' }) end
  enqueue(k, a.session_id, true)
  return {}
end

