-- What a gateway does. See attachment.py.

local function nearly_full(share)
  local memory = redis.call('INFO', 'memory')
  local limit = tonumber(string.match(memory, '\nmaxmemory:(%d+)'))
  return limit > 0 and tonumber(string.match(memory, '\nused_memory:(%d+)')) > share * limit
end

function ops.create(k, a, blobs)
  if redis.call('EXISTS', k.session) == 1 then return {} end
  if nearly_full(a.full_share) then return { refused = 'full' } end
  set(k.session, {}, {
    format = FORMAT, run_id = this_redis(), created_at = now, committed_at = now,
    tenant = a.tenant, token_hash = a.token_hash, dialect = a.dialect, model = a.model,
    attachment = a.attachment, attached_until = now + a.hold_ms, attachments = 1, ['doc:config'] = blobs[1],
  })
  create_stream(k.input)
  expire_together({ k.session, k.input }, a.ttl_ms)
  enqueue(k, a.session_id, false)
  return {}
end

function ops.discard(k, a)
  redis.call('DEL', unpack(k.all))
  redis.call('ZREM', k.pool, a.session_id)
  return {}
end

function ops.identify(k)
  local session = open(k.session)
  if not session then return { refused = 'gone' } end
  session.tenant, session.token_hash, session.dialect, session.model, session.contests, session.contested_until =
    unpack(redis.call('HMGET', k.session, 'tenant', 'token_hash', 'dialect', 'model', 'contests', 'contested_until'))
  session.contests = (tonumber(session.contested_until) or 0) > now and tonumber(session.contests) or 0
  session.contested_until = nil
  return session
end

-- The swap is conditional, so that a gateway which froze in mid-resume cannot undo a later resume.
function ops.attach(k, a)
  local session = open(k.session)
  if not session then return { refused = 'gone' } end
  if session.attachment ~= a.attachment then
    if session.attachment ~= a.replaces then return { refused = 'fenced' } end
    set(k.session, session, {
      attachment = a.attachment, attached_until = now + a.hold_ms, attachments = session.attachments + 1, hung_up = 0,
    })
  end
  return session
end

-- Count a client that lost the session while it was still listening.
function ops.contest(k, a)
  if redis.call('EXISTS', k.session) == 0 then return {} end
  local count, deadline, last = unpack(redis.call('HMGET', k.session, 'contests', 'contested_until', 'contester'))
  if last == a.attachment then return {} end
  if (tonumber(deadline) or 0) <= now then count, deadline = 0, now + a.window_ms end
  set(k.session, {}, { contests = count + 1, contested_until = deadline, contester = a.attachment })
  return {}
end

local function receipt(session, written)
  return {
    generation = session.generation, epoch = session.epoch, written = written, owner = session.owner,
    input_seq = session.input_seq, input_bytes = session.input_bytes, read_bytes = session.read_bytes,
    ownerless_ms = now - session.committed_at,
  }
end

-- Append `blobs` as the inputs numbered from `first`, and renew the attachment.
function ops.append(k, a, blobs)
  local session = open(k.session)
  if not session then return { refused = 'gone' } end
  if session.attachment ~= a.attachment then
    return { refused = session.generation == a.generation and 'fenced' or 'moved' }
  end
  local written = session.epoch == a.epoch and session.input_seq >= a.expected
  if not written or session.closed == 1 then return receipt(session, written) end

  local changes = {
    attached_until = now + a.hold_ms, hung_up = a.hung_up and 1 or 0,
    input_seq = session.input_seq, input_bytes = session.input_bytes,
    client_seq = math.max(session.client_seq, a.client_seq),
    audio_bytes = math.max(session.audio_bytes, a.audio_bytes),
  }
  for i, blob in ipairs(blobs) do
    local seq = a.first + i - 1
    if seq > changes.input_seq then
      redis.call('XADD', k.input, 'NOMKSTREAM', seq .. '-0', 'c', blob)
      changes.input_seq = seq
      changes.input_bytes = changes.input_bytes + #blob + a.entry_overhead
    end
  end
  set(k.session, session, changes)
  if session.fence == '' and a.hold_ms > 0 then enqueue(k, a.session_id, true) end
  return receipt(session, written)
end

function ops.page(k, a)
  local session = open(k.session)
  if not session then return { refused = 'gone' } end
  return session, redis.call('XRANGE', k.output, a.first, '+', 'COUNT', a.count)
end

function ops.describe(k, a)
  local session = open(k.session)
  if not session then return { refused = 'gone' } end
  local config = redis.call('HGET', k.session, 'doc:config')
  return session, { config, a.with_items and redis.call('HVALS', k.items) or {} }
end

function ops.models(k)
  local names = redis.call('ZRANGE', k.models, now, '+inf', 'BYSCORE')
  return {}, names
end

