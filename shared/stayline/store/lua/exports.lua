-- What must still be done for a call: its outcome, its archive, its webhook, its trace. See calls/exports.py.
-- Each kind has a set of calls, sorted by when each is due. A claim puts that time off by its lease.

function ops.due_exports(keys, args)
  return nil, { ids = redis.call('ZRANGE', keys.exports, '-inf', now, 'BYSCORE', 'LIMIT', 0, args.count) }
end

local function field_of(args, name) return args.kind .. ':' .. name end

local function hold_export(keys, args)
  redis.call('HSET', keys.record, field_of(args, 'fence'), args.fence, field_of(args, 'held_until'), now + args.lease_ms)
  redis.call('ZADD', keys.exports, 'XX', now + args.lease_ms, args.session_id)
  expire(keys.exports, SHARED_TTL_MS + EXPORT_PATIENCE_MS)
end

function ops.claim_export(keys, args)
  local due_at = tonumber(redis.call('ZSCORE', keys.exports, args.session_id)) or refuse('fenced')
  local fence, held_until, failures, position = unpack(redis.call('HMGET', keys.record,
    field_of(args, 'fence'), field_of(args, 'held_until'), field_of(args, 'failures'), field_of(args, 'position')))
  if fence ~= args.fence and due_at > now then refuse('fenced') end
  if redis.call('HEXISTS', keys.record, 'last_at') == 0 or is_newer_record(keys) then
    redis.call('ZADD', keys.exports, now + args.lease_ms, args.session_id)
    refuse(redis.call('EXISTS', keys.record) == 1 and 'fenced' or 'gone')
  end
  if fence ~= args.fence and (tonumber(held_until) or 0) > now then
    -- The call's end has made it due while somebody is at it.
    redis.call('ZADD', keys.exports, held_until, args.session_id)
    refuse('fenced')
  end
  hold_export(keys, args)
  return { header = header_of(keys), failures = tonumber(failures) or 0, position = position or '' }
end

local function check_fence(keys, args)
  if redis.call('EXISTS', keys.record) == 0 then refuse('gone') end
  if redis.call('HGET', keys.record, field_of(args, 'fence')) ~= args.fence then refuse('fenced') end
end

function ops.renew_export(keys, args)
  check_fence(keys, args)
  if redis.call('HGET', keys.record, field_of(args, 'held_until')) ~= '0' then hold_export(keys, args) end
end

-- Note how far the export has come. For the archive, `freed_bytes` of sound up to that entry are no longer needed.
function ops.advance_export(keys, args)
  check_fence(keys, args)
  if redis.call('HGET', keys.record, field_of(args, 'position')) == args.position then return end
  redis.call('HSET', keys.record, field_of(args, 'position'), args.position)
  if args.freed_bytes > 0 then
    redis.call('XTRIM', keys.sound, 'MINID', args.position)
    redis.call('XDEL', keys.sound, args.position)
    add_to_backlog(keys, args.session_id, -args.freed_bytes)
  end
end

function ops.note_archived_image(keys, args)
  check_fence(keys, args)
  free_waiting_image(keys, args.session_id, args.image_id)
end

function ops.note_recording(keys, args)
  check_fence(keys, args)
  redis.call('HSET', keys.record, 'has_recording', 1, 'lacks_sound', args.lacks_sound and 1 or 0)
end

function ops.overwrite_record(keys, args)
  check_fence(keys, args)
  for _, item in ipairs(args.items) do redis.call('HSET', keys.items, item[1], blob(item[2])) end
  if args.config then redis.call('HSET', keys.record, 'config', blob(args.config)) end
end

function ops.put_off_export(keys, args)
  check_fence(keys, args)
  local is_news = has_ended(keys) and not args.saw_end
  local wait_ms = is_news and 0 or args.wait_ms
  if not args.saw_end then
    wait_ms = math.min(wait_ms, math.max(redis.call('HGET', keys.record, 'lapses_at') - now, FIRST_EXPORT_MS))
  end
  redis.call('HSET', keys.record, field_of(args, 'held_until'), 0, field_of(args, 'failures'), args.failures)
  redis.call('ZADD', keys.exports, 'XX', now + wait_ms, args.session_id)
  if args.failures == 0 then
    redis.call('ZREM', keys.failing, args.session_id)
  else
    redis.call('ZADD', keys.failing, 'NX', now, args.session_id)
    expire(keys.failing, EXPORT_PATIENCE_MS)
  end
end

-- Finishing also drops the export of a record that is gone.
function ops.finish_export(keys, args)
  local has_record = redis.call('EXISTS', keys.record) == 1
  if has_record then check_fence(keys, args) end
  redis.call('ZREM', keys.failing, args.session_id)
  if redis.call('ZREM', keys.exports, args.session_id) == 0 then return end
  if args.kind == 'archive' then clear_backlog(keys, args.session_id) end
  if not has_record or args.kind == 'mask' then return end
  if args.kind == 'archive' then redis.call('HSET', keys.record, 'archived', 1) end
  redis.call('HINCRBY', keys.record, 'pending', -1)
  keep_record(keys)
end

function ops.export_backlog(keys)
  local failing = {}
  for i, key in ipairs(keys.failing) do failing[i] = redis.call('ZCARD', key) end
  return { failing = failing, sound_bytes = tonumber(redis.call('HGET', keys.backlog, 'total')) or 0 }
end
