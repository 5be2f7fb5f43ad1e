-- What the workers of one model do together. See pool.py.

-- How long a pool stays in an operator's view after its last worker.
local REMEMBER_MS = 3600 * 1000

function ops.survey(k, a)
  redis.call('ZREMRANGEBYSCORE', k.room, '-inf', now)
  redis.call('ZREM', k.room, a.worker_id)
  local peers = redis.call('ZCARD', k.room)
  if a.room_ms > 0 then
    redis.call('ZADD', k.room, now + a.room_ms, a.worker_id)
    redis.call('PEXPIRE', k.room, a.room_ms)
  end
  local newest = a.with_new and '+inf' or now - UNDER_WAY_MS / 2
  local waiting = redis.call('ZRANGE', k.pool, '-inf', newest, 'BYSCORE', 'LIMIT', 0, a.count)
  return {}, { waiting, redis.call('SMEMBERS', k.owned), peers }
end

-- It does not look at the session. If that is gone, the next claim finds it out.
function ops.disown(k, a)
  if redis.call('SREM', k.owned, a.session_id) == 1 then enqueue(k, a.session_id, true) end
  return {}
end

function ops.renew(k, a)
  redis.call('ZADD', k.workers, now + a.lease_ms, a.worker_id)
  expire_together({ k.workers, k.owned, k.pool }, SHARED_TTL_MS)
  redis.call('ZADD', k.pools, now + REMEMBER_MS, a.model)
  redis.call('ZREMRANGEBYSCORE', k.pools, '-inf', now)
  redis.call('PEXPIRE', k.pools, REMEMBER_MS)
  if a.card ~= '' then redis.call('SET', k.card, a.card, 'PX', 4 * a.lease_ms) end
  if a.offer_ms > 0 then
    redis.call('ZADD', k.models, 'GT', now + a.offer_ms, a.model)
    redis.call('ZREMRANGEBYSCORE', k.models, '-inf', now)
    redis.call('PEXPIRE', k.models, a.offer_ms)
    if a.offer ~= '' then redis.call('SET', k.offer, a.offer, 'PX', a.offer_ms) end
  end
  return {}, redis.call('ZRANGE', k.workers, '-inf', now, 'BYSCORE')
end

function ops.workers(k)
  return {}, redis.call('ZRANGE', k.workers, now, '+inf', 'BYSCORE')
end

function ops.reap(k, a)
  local deadline = tonumber(redis.call('ZSCORE', k.workers, a.worker_id))
  if not deadline or (deadline > now and not a.certain) then return { sessions = 0 } end
  local orphans = redis.call('SMEMBERS', k.owned)
  for _, session_id in ipairs(orphans) do enqueue(k, session_id, true) end
  redis.call('DEL', k.owned)
  redis.call('ZREM', k.workers, a.worker_id)
  return { sessions = #orphans }
end

