-- A Responses job. It is claimed, fenced and reaped as a session is, and has a log but no input. See jobs.py.

-- The job's standing, or nil if it is gone or another tenant's.
local function standing(k, a)
  local tenant, model, stop, events, closed, listed, deadline, attached_until, committed_at, ttl_ms = unpack(redis.call(
    'HMGET', k.session, 'tenant', 'model', 'stop', 'events', 'closed', 'listed', 'deadline', 'attached_until',
    'committed_at', 'ttl_ms'))
  if not tenant or (a.tenant and a.tenant ~= tenant) then return nil end
  if stop == '' and closed == '0' and now > tonumber(deadline) then stop = 'timeout' end
  return {
    tenant = tenant, model = model, stop = stop, events = tonumber(events), closed = closed == '1',
    listed = listed == '1', detached_ms = now - attached_until, ownerless_ms = now - committed_at,
    ttl_ms = tonumber(ttl_ms),
  }
end

-- `blobs` are the documents, and then the events numbered from `first`. Those already there are skipped.
local function write_job(k, a, blobs, job)
  local changes = { committed_at = now, closed = a.closes and 1 or 0 }
  for i, name in ipairs(a.documents) do changes['doc:' .. name] = blobs[i] end
  for i, kind in ipairs(a.kinds) do
    if a.first + i - 1 == job.events then
      redis.call('XADD', k.output, job.events .. '-1', 't', kind, 'd', blobs[#a.documents + i])
      job.events = job.events + 1
    end
  end
  changes.events = job.events
  set(k.session, {}, changes)
  job.closed = a.closes
  if a.closes then expire_together({ k.session, k.output }, job.ttl_ms) end
end

local TURN_MS = 60000

-- How many jobs of the tenant are waiting, and the place of its next in the pool. That is a turn behind its last,
-- so one tenant's backlog does not hold up the others.
local function own_waiting(k)
  for _, id in ipairs(redis.call('ZRANGE', k.turns, 0, -1)) do
    if not redis.call('ZSCORE', k.pool, id) then redis.call('ZREM', k.turns, id) end
  end
  local last = redis.call('ZRANGE', k.turns, -1, -1, 'WITHSCORES')[2]
  return redis.call('ZCARD', k.turns), last and math.max(last + TURN_MS, now) or now
end

function ops.submit(k, a, blobs)
  if redis.call('EXISTS', k.session) == 1 then return { queued = true } end
  if nearly_full(a.full_share) then return { refused = 'full' } end
  local waiting, turn = own_waiting(k)
  if waiting >= a.most_of_tenant or redis.call('ZCARD', k.pool) >= a.most_waiting then return { queued = false } end
  set(k.session, {}, {
    format = FORMAT, run_id = this_redis(), created_at = now, deadline = now + a.lifetime_ms, ttl_ms = a.ttl_ms,
    tenant = a.tenant, model = a.model, listed = a.listed and 1 or 0, stop = '', attached_until = now + a.hold_ms,
  })
  write_job(k, a, blobs, { events = 0 })
  expire_together({ k.session, k.output }, a.lifetime_ms + a.ttl_ms)
  enqueue(k, a.session_id, false)
  redis.call('ZADD', k.pool, turn, a.session_id)
  redis.call('ZADD', k.turns, turn, a.session_id)
  redis.call('PEXPIRE', k.turns, a.lifetime_ms)
  return { queued = true }
end

function ops.look(k, a)
  local job = standing(k, a)
  if not job then return { refused = 'gone' } end
  if not job.closed and a.hold_ms + job.detached_ms > 0 and a.hold_ms > 0 then
    set(k.session, {}, { attached_until = now + a.hold_ms })
  end
  if a.keep_ms > 0 and job.closed and job.listed then
    redis.call('PEXPIRE', k.session, a.keep_ms, 'GT')
    redis.call('PEXPIRE', k.output, a.keep_ms, 'GT')
  end
  local documents = {}
  for i, name in ipairs(a.documents) do documents[i] = redis.call('HGET', k.session, 'doc:' .. name) or '' end
  return job, documents
end

function ops.record(k, a, blobs)
  local session = open_owned(k, a)
  if session.refused then return session end
  local job = standing(k, a)
  if job.closed or job.stop ~= '' or job.events < a.first then return job end
  if redis.call('SISMEMBER', k.owned, a.session_id) == 0 then return { refused = 'fenced' } end
  write_job(k, a, blobs, job)
  if a.closes then redis.call('SREM', k.owned, a.session_id) end
  return job
end

-- From here on the owner can write nothing, so the log stands still for whoever concludes it.
function ops.stop(k, a)
  local job = standing(k, a)
  if not job then return { refused = 'gone' } end
  if not job.closed and job.stop == '' then
    set(k.session, job, { stop = a.reason })
  end
  return job
end

function ops.conclude(k, a, blobs)
  local job = standing(k, a)
  if not job then return { refused = 'gone' } end
  if not job.closed and job.stop ~= '' and job.events == a.first then
    write_job(k, a, blobs, job)
    redis.call('ZREM', k.pool, a.session_id)
  end
  return job
end

