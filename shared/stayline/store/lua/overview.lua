-- Plain reads (redis/shards.py), and what an operator sees and does (overview.py).

function ops.ping() end

function ops.get(keys)
  return nil, { value = redis.call('GET', keys.key) or '' }
end

function ops.get_hash(keys)
  return nil, { fields = redis.call('HGETALL', keys.key) }
end

function ops.unexpired(keys)
  return nil, { members = redis.call('ZRANGE', keys.deadlines, now, '+inf', 'BYSCORE') }
end

function ops.owned(keys)
  return nil, { session_ids = redis.call('SMEMBERS', keys.owned) }
end

function ops.waiting(keys)
  return nil, { session_ids = redis.call('ZRANGE', keys.pool, 0, -1) }
end

-- The owner closes the session at its next commit. A parked session has no owner, so it is requeued to get one.
function ops.evict(keys, args)
  local session = open_session(keys.session)
  if session.closed == 1 then refuse('gone') end
  update(keys.session, session, { evicted = 1 })
  if session.fence == '' then requeue(keys, args.session_id) end
end
