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

function ops.find_secret(keys)
  local grant = redis.call('GET', keys.secret) or redis.call('GET', keys.guarded_secret) or ''
  return { uses = redis.call('SCARD', keys.uses) }, { grant = grant }
end

function ops.use_secret(keys, args)
  local expires_at = redis.call('PEXPIRETIME', keys.guarded_secret)
  local is_spent = redis.call('SCARD', keys.uses) >= args.max_uses
  if expires_at < 0 or (is_spent and redis.call('SISMEMBER', keys.uses, args.session_id) == 0) then
    return { allowed = false }
  end
  redis.call('SADD', keys.uses, args.session_id)
  redis.call('PEXPIREAT', keys.uses, expires_at)
  return { allowed = true }
end

function ops.refund_secret(keys, args)
  redis.call('SREM', keys.uses, args.session_id)
end
