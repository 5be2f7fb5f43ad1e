-- A phone call as its carrier has it: from before it has a session, and over all its streams. See calls/lines.py.

local function open_line(keys)
  local names = { 'tenant', 'status', 'details', 'ticket', 'announcer' }
  local numbers = { 'sip_status', 'rings_until', 'announce_at' }
  local line = {}
  for i, value in ipairs(redis.call('HMGET', keys.line, unpack(names))) do line[names[i]] = value or '' end
  for i, value in ipairs(redis.call('HMGET', keys.line, unpack(numbers))) do line[numbers[i]] = tonumber(value) or 0 end
  if line.status == '' then refuse('gone') end
  line.has_rung_out = line.rings_until <= now
  return line
end

-- The first request about a carrier's call names it. With no `args.details`, this only looks.
function ops.find_line(keys, args)
  local call_id = redis.call('GET', keys.carrier_call)
  if call_id or not args.details then return { call_id = call_id or '' } end
  redis.call('SET', keys.carrier_call, args.call_id, 'PXAT', now + SHARED_TTL_MS)
  update(keys.line, {}, {
    tenant = args.tenant, status = 'ringing', details = args.details, ticket = args.ticket,
    rings_until = now + args.ring_ms,
  })
  expire(keys.line, SHARED_TTL_MS)
  return { call_id = args.call_id }
end

ops.read_line = open_line

-- Move the line on if it has one of the statuses `args.from`. The caller's number is then only in the record.
function ops.settle_line(keys, args)
  local line = open_line(keys)
  for _, status in ipairs(args.from) do
    if line.status == status then
      update(keys.line, line, { status = args.status, sip_status = args.sip_status, details = '' })
    end
  end
  return line
end

-- Take the turn to tell the application of the call, or put the next turn off.
function ops.announce_line(keys, args)
  local line = open_line(keys)
  if line.announcer ~= args.announcer and line.announce_at > now then refuse('fenced') end
  update(keys.line, line, { announcer = args.announcer, announce_at = now + args.wait_ms })
end

function ops.redeem_ticket(keys, args)
  local line = open_line(keys)
  if line.status ~= 'answered' or (line.ticket ~= args.ticket and line.ticket ~= args.next_ticket) then
    refuse('fenced')
  end
  update(keys.line, line, { ticket = args.next_ticket })
end
