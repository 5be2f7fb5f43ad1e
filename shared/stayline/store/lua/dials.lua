-- The phone calls that we place, until they are answered. See calls/dials.py.

-- Until a call is claimed, its key and the call last only so long, so that requests which are refused leave nothing.
local UNCLAIMED_KEY_MS, UNCLAIMED_DIAL_MS = 60000, 120000

-- A request's call is the one that its key names, unless that is the one which it `args.replaces`.
function ops.find_dial(keys, args)
  local call_id = redis.call('GET', keys.dial_request)
  if call_id and call_id ~= args.replaces then return { call_id = call_id } end
  redis.call('SET', keys.dial_request, args.call_id, 'PXAT', now + UNCLAIMED_KEY_MS)
  update(keys.phone_call, {}, {
    tenant = args.tenant, status = 'dialing', carrier = args.carrier, request = args.request, ticket = args.ticket,
    rings_until = now + args.place_within_ms,
  })
  redis.call('ZADD', keys.dialing, now, args.call_id)
  expire(keys.phone_call, UNCLAIMED_DIAL_MS)
  expire(keys.dialing, SHARED_TTL_MS)
  return { call_id = args.call_id }
end

-- Only the first `args.placer` may ask the carrier for the call.
function ops.claim_dial(keys, args)
  local call = open_phone_call(keys)
  if call.status == 'dialing' and call.placer == '' and redis.call('GET', keys.dial_request) == args.call_id then
    update(keys.phone_call, call, { placer = args.placer, rings_until = now + args.ring_ms })
    expire(keys.dial_request, args.key_ttl_ms)
    expire(keys.phone_call, SHARED_TTL_MS)
  end
  return call
end

function ops.settle_dial(keys, args)
  if open_phone_call(keys).status ~= 'dialing' then return { is_first = false } end
  update(keys.phone_call, {}, { status = args.status, stream_due_at = now })
  if args.status == 'answered' and redis.call('EXISTS', keys.record) == 1 then
    redis.call('HSET', keys.record, 'answered_at', now)
  end
  return { is_first = true }
end

function ops.name_phone_call(keys, args)
  redis.call('SET', keys.carrier_call, args.call_id, 'PXAT', now + SHARED_TTL_MS)
end

-- The carrier's id of the call, or why it has refused the call.
function ops.note_dial(keys, args)
  open_phone_call(keys)
  update(keys.phone_call, {}, { carrier_call_id = args.carrier_call_id, failure = args.failure })
  if args.carrier_call_id and redis.call('EXISTS', keys.record) == 1 then
    redis.call('HSET', keys.record, 'carrier_call_id', args.carrier_call_id)
  end
end

-- The calls that are due for a look. No other gateway gets them for `args.wait_ms`.
function ops.take_due_dials(keys, args)
  local ids = redis.call('ZRANGE', keys.dialing, '-inf', now, 'BYSCORE', 'LIMIT', 0, args.count)
  for _, call_id in ipairs(ids) do redis.call('ZADD', keys.dialing, now + args.wait_ms, call_id) end
  return nil, { ids = ids }
end

-- Without `args.wait_ms`, the call needs no further look.
function ops.put_off_dial(keys, args)
  if args.wait_ms then
    redis.call('ZADD', keys.dialing, 'XX', now + args.wait_ms, args.call_id)
  else
    redis.call('ZREM', keys.dialing, args.call_id)
  end
end
