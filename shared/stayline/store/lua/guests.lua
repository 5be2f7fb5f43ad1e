-- The parties of a call other than its caller. Their inputs go into the caller's stream. See calls/guests.py.

-- The hash has them as JSON, by id: each one's attachment, and how far its inputs have come.
local function guests_of(keys) return cjson.decode(redis.call('HGET', keys.session, 'guests') or '{}') end

local function write_guest_inputs(keys, args, session)
  local before = session.input_seq
  write_inputs(keys, args, session)
  update(keys.session, session, {
    input_seq = session.input_seq, input_bytes = session.input_bytes, last_guest_seq = session.input_seq,
    guest_inputs = session.guest_inputs + session.input_seq - before,
  })
  if session.fence == '' then requeue(keys, args.session_id) end
end

function ops.find_guest(keys, args)
  local guest = guests_of(keys)[args.guest_id]
  return { attachment = guest and guest.attachment or '' }
end

-- Whether another guest fits. If too many are remembered, the one that left first is forgotten.
local function make_room(guests, args)
  local present, known, first_gone = 0, 0, nil
  for id, guest in pairs(guests) do
    if id ~= args.guest_id then
      known, present = known + 1, present + (guest.held_until > now and 1 or 0)
      if not first_gone or guest.held_until < guests[first_gone].held_until then first_gone = id end
    end
  end
  if known >= args.max_known then guests[first_gone] = nil end
  return present < args.max_present
end

local function hold_guest(keys, args, guests)
  guests[args.guest_id].held_until = now + args.hold_ms
  update(keys.session, {}, {
    guests = cjson.encode(guests), listened_until = args.listen_ms > 0 and now + args.listen_ms or nil,
  })
end

-- A compare-and-swap, as `attach` is.
function ops.join(keys, args)
  local session, guests = open_session(keys.session), guests_of(keys)
  local guest = guests[args.guest_id] or { attachment = '', input_seq = 0, client_seq = 0, joined_after = session.side_seq }
  if guest.attachment ~= args.attachment and guest.attachment ~= args.replaces then refuse('fenced') end
  if must_stay_in_format_1(keys, session) then return { refusal = 'upgrade' } end
  if not make_room(guests, args) then return { refusal = 'full' } end
  guest.attachment, guests[args.guest_id] = args.attachment, guest
  update(keys.session, session, { format = math.max(session.format, 2) })
  hold_guest(keys, args, guests)
  if redis.call('EXISTS', keys.side) == 0 then
    create_stream(keys.side)
    redis.call('PEXPIREAT', keys.side, redis.call('PEXPIRETIME', keys.session))
  end
  guest.format, guest.generation, guest.epoch = session.format, session.generation, session.epoch
  return guest
end

function ops.append_as_guest(keys, args)
  local session, guests = open_session(keys.session, FOR_APPEND), guests_of(keys)
  local guest = guests[args.guest_id]
  if not guest or guest.attachment ~= args.attachment then
    refuse(guest and session.generation == args.generation and 'fenced' or 'moved')
  end
  local is_next = guest.input_seq == args.after and session.epoch == args.epoch
  local written = is_next or guest.input_seq >= args.last and args.last > args.after or session.closed == 1
  if is_next and session.closed == 0 then
    if args.last > args.after then write_guest_inputs(keys, args, session) end
    guest.input_seq, guest.client_seq = args.last, args.client_seq
    hold_guest(keys, args, guests)
  end
  -- A guest waits for a worker for as long as the call lasts.
  return {
    written, guest.input_seq, session.format, session.generation, session.epoch,
    session.input_bytes - session.read_bytes, 0, session.owner,
  }
end

-- The owner learns of it with its next commit. The input only wakes it, and is left out where it would not be read.
function ops.hang_up(keys, args)
  local session = open_session(keys.session)
  if session.closed == 1 or (tonumber(redis.call('HGET', keys.session, 'hangup')) or 0) >= args.urgency then return end
  update(keys.session, session, { evicted = 1, hangup = args.urgency, parting = args.parting })
  if session.format > 1 and session.epoch == args.epoch then write_guest_inputs(keys, args, session) end
  if session.fence == '' then requeue(keys, args.session_id) end
end

function ops.send_input(keys, args)
  local session = open_session(keys.session)
  if session.closed == 1 then refuse('gone') end
  if session.epoch == args.epoch then write_guest_inputs(keys, args, session) end
  return { written = session.epoch == args.epoch }
end
