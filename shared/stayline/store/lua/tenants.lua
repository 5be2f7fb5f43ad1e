-- What is kept for an API key, on all gateways. See tenants.py.

function ops.seat(k, a)
  redis.call('ZREMRANGEBYSCORE', k.seats, '-inf', now)
  if a.most > 0 and not redis.call('ZSCORE', k.seats, a.session_id) and redis.call('ZCARD', k.seats) >= a.most then
    return { reserved = false }
  end
  redis.call('ZADD', k.seats, now + a.hold_ms, a.session_id)
  redis.call('PEXPIRE', k.seats, a.hold_ms)
  return { reserved = true }
end

function ops.unseat(k, a)
  redis.call('ZREM', k.seats, a.session_id)
  return {}
end

function ops.keep_secret(k, a, blobs)
  if nearly_full(a.full_share) then return { refused = 'full' } end
  redis.call('SET', k.secret, blobs[1], 'PX', a.ttl_ms)
  return {}
end

