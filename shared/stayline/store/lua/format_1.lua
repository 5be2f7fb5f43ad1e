-- Living beside 0.1.0, whose processes read only format 1. See calls/format_1.py.

-- How long an old gateway is taken to be there after a worker has last seen a call on it.
local OLD_GATEWAY_MS = 60000

local function has_old_workers(keys)
  return redis.call('ZCOUNT', keys.workers, now, '+inf') > redis.call('ZCOUNT', keys.current_workers, now, '+inf')
end

-- The format for a new call: 1 while any process that might have to serve it is known to be old.
local function format_for_new_call(keys, args)
  local is_mixed = has_old_workers(keys) or redis.call('EXISTS', keys.old_gateways) == 1
  return math.max(is_mixed and 1 or args.max_format, args.min_format)
end

-- Gateways do not register. An old one shows by its attachments' ids, which lack our prefix.
local function is_on_old_gateway(keys, session)
  local attachment = redis.call('HGET', keys.session, 'attachment')
  return session.attached_until > now and not string.find(attachment, ':', 1, true)
end

local function look_for_old_gateway(keys, session)
  if is_on_old_gateway(keys, session) then redis.call('SET', keys.old_gateways, '', 'PXAT', now + OLD_GATEWAY_MS) end
end

local function must_stay_in_format_1(keys, session)
  return session.format == 1 and (has_old_workers(keys) or is_on_old_gateway(keys, session))
end
