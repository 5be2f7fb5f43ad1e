-- What a gateway does with one session. See calls/attachment.py and calls/log.py.

function ops.create(keys, args)
  if find_session(keys.session) then return end
  update(keys.session, {}, {
    format = FORMAT, run_id = this_redis, created_at = now, committed_at = now,
    tenant = args.tenant, token_hash = args.token_hash, dialect = args.dialect, model = args.model,
    attachment = args.attachment, attached_until = now + args.hold_ms, attachments = 1,
    ['doc:config'] = blob(args.opening), ['doc:format'] = FORMAT,
  })
  if args.encrypts_keys then redis.call('HSET', keys.session, 'encrypts_keys', 1) end
  if args.public_agent ~= '' then redis.call('HSET', keys.session, 'public_agent', args.public_agent) end
  create_stream(keys.input)
  expire_together({ keys.session, keys.input }, args.ttl_ms)
  if args.record then open_record(keys, args) end
  enqueue(keys, args.session_id, now)
end

function ops.discard(keys, args)
  redis.call('DEL', unpack(keys.to_delete))
  for _, index in ipairs(keys.indexes) do redis.call('ZREM', index, args.session_id) end
end

function ops.identify(keys)
  local session = open_session(keys.session)
  local contests, contested_until, suspicion
  session.tenant, session.token_hash, session.dialect, session.model, contests, contested_until, suspicion = unpack(redis.call(
    'HMGET', keys.session, 'tenant', 'token_hash', 'dialect', 'model', 'contests', 'contested_until', 'trial'))
  session.played = redis.call('HGET', keys.session, 'played') or ''
  session.encrypts_keys = redis.call('HEXISTS', keys.session, 'encrypts_keys') == 1
  session.public_agent = redis.call('HGET', keys.session, 'public_agent') or ''
  session.carrier_action = redis.call('HGET', keys.session, 'doc:carrier_action') or 'null'
  suspicion = suspicion and cjson.decode(suspicion)
  session.recent_crashes = suspicion and suspicion.ends_at > now and #suspicion.deaths or 0
  session.contests = (tonumber(contested_until) or 0) > now and tonumber(contests) or 0
  session.age_ms, session.attached = now - session.created_at, session.attached_until > now
  session.detached_ms, session.parked = now - session.attached_until, is_parked(keys, session)
  return session
end

-- A compare-and-swap, so that a gateway which froze in mid-resume cannot undo a later resume.
function ops.attach(keys, args)
  local session = open_session(keys.session)
  if session.attachment ~= args.attachment then
    if session.attachment ~= args.replaces then refuse('fenced') end
    raise_format(keys, session)
    update(keys.session, session, {
      attachment = args.attachment, attached_until = now + args.hold_ms, attachments = session.attachments + 1,
      hung_up = 0,
    })
    if not args.paced then redis.call('HDEL', keys.session, 'played') end
  end
  session.input_seq = session.input_seq - session.guest_inputs
  return session
end

-- Count that a resume cut off a live client. Too many within the window, and the gateway refuses further resumes.
function ops.contest(keys, args)
  if not find_session(keys.session) then return end
  local count, deadline, last = unpack(redis.call('HMGET', keys.session, 'contests', 'contested_until', 'contester'))
  if last == args.attachment then return end
  if (tonumber(deadline) or 0) <= now then count, deadline = 0, now + args.window_ms end
  update(keys.session, {}, { contests = count + 1, contested_until = deadline, contester = args.attachment })
end

local FOR_APPEND = fields({
  'attachment', 'fence', 'owner', 'doc:awaits_secret', 'doc:carrier_action', 'doc:frames_wanted',
}, {
  'generation', 'epoch', 'closed', 'input_seq', 'guest_inputs', 'input_bytes', 'read_bytes', 'committed_at',
})

-- The inputs of one write share an entry, whose id is the number of the last.
local function write_inputs(keys, args, session)
  if args.count == 0 then return end
  session.input_seq, session.input_bytes = session.input_seq + args.count, session.input_bytes + args.size
  redis.call('XADD', keys.input, 'NOMKSTREAM', session.input_seq .. '-0', 'b', blob(args.inputs))
end

function ops.append(keys, args)
  local session = open_session(keys.session, FOR_APPEND)
  if session.attachment ~= args.attachment then
    refuse(session.generation == args.generation and 'fenced' or 'moved')
  end
  -- The stream also numbers the inputs of other parties. The caller counts only its own.
  local own_inputs = session.input_seq - session.guest_inputs
  local is_next = own_inputs == args.after and session.epoch == args.epoch
  local written = is_next or own_inputs >= args.last and args.last > args.after or session.closed == 1
  if is_next and session.closed == 0 then
    write_inputs(keys, args, session)
    redis.call('HSET', keys.session, 'input_seq', session.input_seq, 'input_bytes', session.input_bytes,
      'client_seq', args.client_seq, 'audio_bytes', args.audio_bytes, 'attached_until', now + args.hold_ms)
    if args.played then redis.call('HSET', keys.session, 'played', args.played) end
    if args.hung_up then redis.call('HSET', keys.session, 'hung_up', 1) end
    -- A parked session has no fence. It needs a worker again now that a client is attached.
    if session.fence == '' and args.hold_ms > 0 then requeue(keys, args.session_id) end
  end
  local action = session['doc:carrier_action']
  return {
    written, session.input_seq - session.guest_inputs, session.generation, session.epoch,
    session.input_bytes - session.read_bytes, now - session.committed_at, session.owner,
    session['doc:awaits_secret'] == '1', action:sub(1, 1) == '{' and cjson.decode(action).number or 0,
    tonumber(session['doc:frames_wanted']) or 0,
  }
end

local REPORTS_KEPT = 8

-- Keep a process's `OutputReport` in the field 'testimonies', if the log has lost some of what it covers.
function ops.report_output(keys, args)
  local session = open_session(keys.session)
  for _, jump in ipairs(cjson.decode(session.jumps == '' and '[]' or session.jumps)) do
    if jump[1] < args.last and args.last < jump[2] then
      local kept = cjson.decode(redis.call('HGET', keys.session, 'testimonies') or '[]')
      if kept[#kept] ~= args.report then kept[#kept + 1] = args.report end
      if #kept > REPORTS_KEPT then table.remove(kept, 1) end
      update(keys.session, {}, { testimonies = cjson.encode(kept) })
    end
  end
end

function ops.repair(keys, args)
  local session = open_session(keys.session)
  if session.attachment ~= args.attachment then refuse('fenced') end
  update(keys.session, {}, { repairs = args.repairs })
end

-- With `args.side`, the fields that describe the log are those of the sidebands' log.
local function open_log(keys, args)
  local session = open_session(keys.session)
  if args.side then
    session.output_seq, session.output_floor = session.side_seq, session.side_floor
    session.jumps, session.repairs = session.side_jumps, ''
  end
  return session
end

function ops.page(keys, args)
  return open_log(keys, args), { entries = redis.call('XRANGE', keys.output, args.first_seq, '+', 'COUNT', args.count) }
end

function ops.page_back(keys, args)
  return open_log(keys, args), {
    fields = redis.call('HGETALL', keys.session),
    entries = redis.call('XREVRANGE', keys.output, args.last_seq, '-', 'COUNT', args.count),
  }
end

function ops.describe(keys, args)
  return open_log(keys, args), {
    config = redis.call('HGET', keys.session, 'doc:config'),
    reports = redis.call('HGET', keys.session, 'testimonies') or '[]',
    items = args.with_items and redis.call('HVALS', keys.items) or {},
  }
end
