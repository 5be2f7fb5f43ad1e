-- A model's pool: its workers' leases, and the sessions that wait for an owner. See pool.py.

-- How long `status` and the metrics still show a pool after its last worker has gone.
local POOL_LISTED_MS = 3600 * 1000

function ops.survey(keys, args)
  redis.call('ZREMRANGEBYSCORE', keys.with_room, '-inf', now)
  redis.call('ZREM', keys.with_room, args.worker_id)
  local peers_with_room = redis.call('ZCARD', keys.with_room)
  if args.has_room then
    redis.call('ZADD', keys.with_room, now + args.room_ttl_ms, args.worker_id)
    redis.call('PEXPIRE', keys.with_room, args.room_ttl_ms)
  end
  local max_score = args.with_new and '+inf' or now - UNDER_WAY_MS / 2
  return { peers_with_room = peers_with_room }, {
    waiting = redis.call('ZRANGE', keys.pool, '-inf', max_score, 'BYSCORE', 'LIMIT', 0, args.count),
    owned = redis.call('SMEMBERS', keys.owned),
  }
end

-- The session itself is not read. If it is gone, the next claim removes it from the pool.
function ops.disown(keys, args)
  if redis.call('SREM', keys.owned, args.session_id) == 1 then requeue(keys, args.session_id) end
end

function ops.renew(keys, args)
  redis.call('ZADD', keys.workers, now + args.lease_ms, args.worker_id)
  expire_together({ keys.workers, keys.owned, keys.pool }, SHARED_TTL_MS)
  redis.call('ZADD', keys.pools, now + POOL_LISTED_MS, args.model)
  redis.call('ZREMRANGEBYSCORE', keys.pools, '-inf', now)
  redis.call('PEXPIRE', keys.pools, POOL_LISTED_MS)
  if args.worker_info ~= '' then redis.call('SET', keys.worker_info, args.worker_info, 'PX', 4 * args.lease_ms) end
  if args.offer_ms > 0 then
    redis.call('ZADD', keys.models, 'GT', now + args.offer_ms, args.model)
    redis.call('ZREMRANGEBYSCORE', keys.models, '-inf', now)
    redis.call('PEXPIRE', keys.models, args.offer_ms)
    if args.offer ~= '' then redis.call('SET', keys.offer, args.offer, 'PX', args.offer_ms) end
  end
  return nil, { lapsed = redis.call('ZRANGE', keys.workers, '-inf', now, 'BYSCORE') }
end

function ops.reap(keys, args)
  local deadline = tonumber(redis.call('ZSCORE', keys.workers, args.worker_id))
  if not deadline or (deadline > now and not args.certain) then return { orphans = 0 } end
  local orphans = redis.call('SMEMBERS', keys.owned)
  for _, session_id in ipairs(orphans) do requeue(keys, session_id) end
  redis.call('DEL', keys.owned)
  redis.call('ZREM', keys.workers, args.worker_id)
  return { orphans = #orphans }
end
