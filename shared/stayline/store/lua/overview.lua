-- What an operator sees and does. See overview.py.

function ops.get(k)
  return {}, { redis.call('GET', k.key) or '' }
end

function ops.pools(k)
  return {}, redis.call('ZRANGE', k.pools, now, '+inf', 'BYSCORE')
end

function ops.owned(k)
  return {}, redis.call('SMEMBERS', k.owned)
end

function ops.waiting(k)
  return {}, redis.call('ZRANGE', k.pool, 0, -1)
end

function ops.inspect(k)
  local session = open(k.session)
  if not session then return { refused = 'gone' } end
  session.tenant, session.dialect, session.model = unpack(redis.call('HMGET', k.session, 'tenant', 'dialect', 'model'))
  session.age_ms, session.attached = now - session.created_at, session.attached_until > now
  return session
end

-- Its owner closes it at its next commit. One that is parked is given an owner for that.
function ops.evict(k, a)
  local session = open(k.session)
  if not session or session.closed == 1 then return { refused = 'gone' } end
  set(k.session, session, { evicted = 1 })
  if session.fence == '' then enqueue(k, a.session_id, true) end
  return {}
end

function ops.info()
  local sections = {}
  for i, name in ipairs({ 'server', 'memory', 'persistence', 'replication' }) do
    sections[i] = redis.call('INFO', name)
  end
  return {}, { table.concat(sections) }
end

