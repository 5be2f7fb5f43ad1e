-- What a gateway does with one session. See calls/attachment.py and calls/log.py.

function ops.create(keys, args)
  if redis.call('EXISTS', keys.session) == 1 then return end
  check_memory(args.max_memory_share)
  update(keys.session, {}, {
    format = FORMAT, run_id = this_redis(), created_at = now, committed_at = now,
    tenant = args.tenant, token_hash = args.token_hash, dialect = args.dialect, model = args.model,
    attachment = args.attachment, attached_until = now + args.hold_ms, attachments = 1,
    ['doc:config'] = blob(args.opening),
  })
  create_stream(keys.input)
  expire_together({ keys.session, keys.input }, args.ttl_ms)
  enqueue(keys, args.session_id, now)
end

function ops.discard(keys, args)
  redis.call('DEL', unpack(keys.to_delete))
  redis.call('ZREM', keys.pool, args.session_id)
end

function ops.identify(keys)
  local session = open_session(keys.session)
  local contests, contested_until
  session.tenant, session.token_hash, session.dialect, session.model, contests, contested_until = unpack(
    redis.call('HMGET', keys.session, 'tenant', 'token_hash', 'dialect', 'model', 'contests', 'contested_until'))
  session.contests = (tonumber(contested_until) or 0) > now and tonumber(contests) or 0
  session.age_ms, session.attached = now - session.created_at, session.attached_until > now
  return session
end

-- A compare-and-swap, so that a gateway which froze in mid-resume cannot undo a later resume.
function ops.attach(keys, args)
  local session = open_session(keys.session)
  if session.attachment ~= args.attachment then
    if session.attachment ~= args.replaces then refuse('fenced') end
    update(keys.session, session, {
      attachment = args.attachment, attached_until = now + args.hold_ms, attachments = session.attachments + 1,
      hung_up = 0,
    })
  end
  return session
end

-- Count that a resume cut off a live client. Too many within the window, and the gateway refuses further resumes.
function ops.contest(keys, args)
  if redis.call('EXISTS', keys.session) == 0 then return end
  local count, deadline, last = unpack(redis.call('HMGET', keys.session, 'contests', 'contested_until', 'contester'))
  if last == args.attachment then return end
  if (tonumber(deadline) or 0) <= now then count, deadline = 0, now + args.window_ms end
  update(keys.session, {}, { contests = count + 1, contested_until = deadline, contester = args.attachment })
end

local function write_inputs(keys, args, session)
  local changes = {
    attached_until = now + args.hold_ms, hung_up = args.hung_up and 1 or 0,
    input_seq = session.input_seq, input_bytes = session.input_bytes,
    client_seq = math.max(session.client_seq, args.client_seq),
    audio_bytes = math.max(session.audio_bytes, args.audio_bytes),
  }
  for i, position in ipairs(args.payloads) do
    local seq, payload = args.first_seq + i - 1, blob(position)
    if seq > changes.input_seq then
      redis.call('XADD', keys.input, 'NOMKSTREAM', seq .. '-0', 'c', payload)
      changes.input_seq = seq
      changes.input_bytes = changes.input_bytes + #payload + args.entry_overhead
    end
  end
  update(keys.session, session, changes)
  -- A parked session has no fence. It needs a worker again now that a client is attached.
  if session.fence == '' and args.hold_ms > 0 then requeue(keys, args.session_id) end
end

function ops.append(keys, args)
  local session = open_session(keys.session)
  if session.attachment ~= args.attachment then
    refuse(session.generation == args.generation and 'fenced' or 'moved')
  end
  local written = session.epoch == args.epoch and session.input_seq >= args.expected
  if written and session.closed ~= 1 then write_inputs(keys, args, session) end
  return {
    generation = session.generation, epoch = session.epoch, written = written, owner = session.owner,
    input_seq = session.input_seq, input_bytes = session.input_bytes, read_bytes = session.read_bytes,
    ownerless_ms = now - session.committed_at,
  }
end

function ops.page(keys, args)
  local session = open_session(keys.session)
  return session, { entries = redis.call('XRANGE', keys.output, args.first_seq, '+', 'COUNT', args.count) }
end

function ops.describe(keys, args)
  return open_session(keys.session), {
    config = redis.call('HGET', keys.session, 'doc:config'),
    items = args.with_items and redis.call('HVALS', keys.items) or {},
  }
end
