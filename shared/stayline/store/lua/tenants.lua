-- What is kept for an API key, on all gateways. See tenants.py.

function ops.reserve_quota(keys, args)
  redis.call('ZREMRANGEBYSCORE', keys.tenant_calls, '-inf', now)
  local is_full = args.max_calls > 0 and redis.call('ZCARD', keys.tenant_calls) >= args.max_calls
  if is_full and not redis.call('ZSCORE', keys.tenant_calls, args.session_id) then return { reserved = false } end
  redis.call('ZADD', keys.tenant_calls, now + args.hold_ms, args.session_id)
  expire(keys.tenant_calls, args.hold_ms)
  return { reserved = true }
end

function ops.release_quota(keys, args)
  redis.call('ZREM', keys.tenant_calls, args.session_id)
end

function ops.keep_secret(keys, args)
  redis.call('SET', keys.secret, blob(args.grant), 'PXAT', now + args.ttl_ms)
end
