-- Living beside 0.1.0, whose processes read only format 1. See calls/format_1.py.

-- How long an old gateway is taken to be there after a worker has last seen a call on it.
local OLD_GATEWAY_MS = 60000

-- The format for a new call: 1 while any process that might have to serve it is known to be old.
local function format_for_new_call(keys, args)
  local has_old_workers =
    redis.call('ZCOUNT', keys.workers, now, '+inf') > redis.call('ZCOUNT', keys.current_workers, now, '+inf')
  if has_old_workers or redis.call('EXISTS', keys.old_gateways) == 1 then return 1 end
  return args.max_format
end

-- Gateways do not register. An old one shows by its attachments' ids, which lack our prefix.
local function look_for_old_gateway(keys, session)
  local attachment = redis.call('HGET', keys.session, 'attachment')
  if session.attached_until > now and not string.find(attachment, ':', 1, true) then
    redis.call('SET', keys.old_gateways, '', 'PXAT', now + OLD_GATEWAY_MS)
  end
end
