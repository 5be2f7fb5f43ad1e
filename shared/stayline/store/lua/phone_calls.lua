-- A phone call as its carrier has it: from before it has a session, and over all its streams. See calls/phone_calls.py.

local function open_phone_call(keys)
  local names = {
    'tenant', 'status', 'details', 'ticket', 'announcer', 'action_kind', 'action_outcome', 'action_token',
    'carrier', 'carrier_call_id', 'request', 'placer', 'failure',
  }
  local numbers = { 'sip_status', 'rings_until', 'announce_at', 'action', 'stream_due_at' }
  local call = {}
  for i, value in ipairs(redis.call('HMGET', keys.phone_call, unpack(names))) do call[names[i]] = value or '' end
  for i, value in ipairs(redis.call('HMGET', keys.phone_call, unpack(numbers))) do call[numbers[i]] = tonumber(value) or 0 end
  if call.status == '' then refuse('gone') end
  call.overdue_ms, call.stream_due_ms = now - call.rings_until, now - call.stream_due_at
  return call
end

-- The first request about a carrier's call names it. With no `args.details`, this only looks.
function ops.find_phone_call(keys, args)
  local call_id = redis.call('GET', keys.carrier_call)
  if call_id or not args.details then return { call_id = call_id or '' } end
  redis.call('SET', keys.carrier_call, args.call_id, 'PXAT', now + SHARED_TTL_MS)
  update(keys.phone_call, {}, {
    tenant = args.tenant, status = 'ringing', details = args.details, ticket = args.ticket,
    rings_until = now + args.ring_ms,
  })
  expire(keys.phone_call, SHARED_TTL_MS)
  return { call_id = args.call_id }
end

ops.read_phone_call = open_phone_call

-- Move the call on if it has one of the statuses `args.from`. The caller's number is then only in the record.
function ops.settle_phone_call(keys, args)
  local call = open_phone_call(keys)
  for _, status in ipairs(args.from) do
    if call.status == status then
      update(keys.phone_call, call, {
        status = args.status, sip_status = args.sip_status, details = '', stream_due_at = now,
      })
    end
  end
  return open_phone_call(keys)
end

-- A gateway has failed to open the call's session. Another may have succeeded, and gone on with the call.
function ops.give_up_opening(keys)
  local call = open_phone_call(keys)
  if call.status == 'answered' or call.placer ~= '' then return { is_given_up = false } end
  if call.status == 'dialing' then redis.call('HSET', keys.phone_call, 'status', 'ended') end
  return { is_given_up = true }
end

-- Take the turn to tell the application of the call, or put the next turn off.
function ops.announce_phone_call(keys, args)
  local call = open_phone_call(keys)
  if call.announcer ~= args.announcer and call.announce_at > now then refuse('fenced') end
  update(keys.phone_call, call, { announcer = args.announcer, announce_at = now + args.wait_ms })
end

function ops.redeem_ticket(keys, args)
  local call = open_phone_call(keys)
  if call.status ~= 'answered' or (call.ticket ~= args.ticket and call.ticket ~= args.next_ticket) then
    refuse('fenced')
  end
  update(keys.phone_call, call, { ticket = args.next_ticket })
  return call
end

-- The last stream's ticket may be unused, and must not let that stream in during the action.
function ops.begin_carrier_action(keys, args)
  local call = open_phone_call(keys)
  if call.action < args.number then
    update(keys.phone_call, call, {
      action = args.number, action_kind = args.kind, action_outcome = '', action_token = args.token,
      ticket = args.next_ticket,
    })
  end
  return call
end

-- The first outcome holds.
function ops.end_carrier_action(keys, args)
  local call = open_phone_call(keys)
  if call.action == args.number and call.action_outcome == '' then
    update(keys.phone_call, call, { action_outcome = args.outcome, action_token = '', stream_due_at = now })
  end
  return open_phone_call(keys)
end

-- A repeat after a lost reply adds the same piece again, which the first check prevents.
function ops.note_played(keys, args)
  if redis.call('LINDEX', keys.played, -1) == blob(args.sound) then return end
  redis.call('RPUSH', keys.played, blob(args.sound))
  redis.call('LTRIM', keys.played, -args.kept, -1)
  expire(keys.played, args.ttl_ms)
end

function ops.read_played(keys)
  return {}, { pieces = redis.call('LRANGE', keys.played, 0, -1) }
end
