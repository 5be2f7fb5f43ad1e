"""Opens a new session for a socket, or resumes the one that its token names."""

import asyncio
import contextlib
import re
from dataclasses import dataclass
from functools import partial

import msgspec
import orjson

from stayline.dialects import DIALECTS, Dialect
from stayline.dialects.base import Opening
from stayline.domain.commands import Command
from stayline.domain.errors import CallError, CloseCode, FencedError, Problem, Refusal, StoreError, StoreFullError
from stayline.domain.limits import ADMISSION_WAIT_S, FIRST_MESSAGE_WAIT_S
from stayline.domain.validation import Json
from stayline.runtime import logs
from stayline.store.calls.attachment import Attachment, Counters, Identity, identify
from stayline.store.calls.log import LogEntry, OutputLog
from stayline.store.redis.shards import Store
from stayline_gateway import metrics
from stayline_gateway.auth import credentials
from stayline_gateway.auth.access import Grant
from stayline_gateway.auth.quota import CallQuota
from stayline_gateway.bridge import endings
from stayline_gateway.bridge.context import GatewayContext
from stayline_gateway.bridge.input_decoder import parse
from stayline_gateway.bridge.output_relay import SessionEnded
from stayline_gateway.bridge.request import ConnectRequest
from stayline_gateway.bridge.session_summary import SessionSummary
from stayline_gateway.transports.websocket.transport import ClientSocket, Frame

# Shorter than a live call's patience: a caller who is refused can try another gateway.
_STORE_WAIT_S = 5.0
_MAX_CONTESTS = 5


@dataclass(frozen=True)
class Joined:
    """A session that this socket now holds, and whose first event it has been sent."""

    attachment: Attachment
    log: OutputLog
    dialect: Dialect
    counters: Counters
    cursor: int
    # How many sockets the session has had, with this one.
    attachments: int
    # An event that came before the session was open, and its commands if it was what opened the session.
    first_frame: Frame | None = None
    first_commands: list[Command] | None = None


async def join(peer: ClientSocket, context: GatewayContext, request: ConnectRequest, quota: CallQuota) -> Joined:
    resume = partial(_resume, peer, context.store, quota, request.grant)
    if "resume_token" in request.query:
        return await resume(request.query["resume_token"], request.query.get("last_seq", 0))
    frame = await _first_frame(peer) if request.client_speaks_first else None
    event = None if frame is None else _first_event(frame, strict=request.dialect.knows_resume)
    if event and event.get("type") == "session.resume":
        return await resume(event.get("resume_token"), event.get("last_received_server_event_seq", 0))
    if isinstance(grant := request.grant, Problem):
        raise CallError(grant, CloseCode.TRY_LATER if grant.type == "server_error" else CloseCode.BAD_HANDSHAKE)
    context.access.charge(grant.tenant)
    try:
        opening = request.opening(event)
    except Refusal as refusal:
        raise CallError(refusal.problem, CloseCode.BAD_HANDSHAKE) from None
    attachment, log = await _open(peer, context.store, quota, grant.tenant, request.dialect, opening)
    metrics.OPENED.labels(request.dialect.name).inc()
    return Joined(attachment, log, request.dialect, Counters(), 0, 1, frame, opening.commands)


def _first_event(frame: Frame, *, strict: bool) -> Json | None:
    """Unless `strict`, a frame that cannot be parsed opens a session like any other, and gets its error there."""
    try:
        return parse(frame)
    except Refusal as refusal:
        if strict:
            raise CallError(refusal.problem, CloseCode.BAD_HANDSHAKE) from None
        return None


async def _first_frame(peer: ClientSocket) -> Frame:
    try:
        async with asyncio.timeout(FIRST_MESSAGE_WAIT_S):
            return await peer.receive()
    except TimeoutError:
        raise endings.bad_handshake("config_timeout", f"No message came in {FIRST_MESSAGE_WAIT_S:.0f} s.") from None


async def _open(
    peer: ClientSocket, store: Store, quota: CallQuota, tenant: str, dialect: Dialect, opening: Opening
) -> tuple[Attachment, OutputLog]:
    shard, model = store.any_shard(), opening.patch.requested_model
    peer.read_ahead()
    async with endings.store_deadline(_STORE_WAIT_S):
        models = await shard.models()
    if not models:
        raise endings.no_room("No worker is ready to take a call.")
    attachment = Attachment.new(shard, model if isinstance(model, str) and model in models else models[0])
    log, token = OutputLog(shard, attachment.session_id), credentials.new_token(attachment.session_id)
    settings = msgspec.json.encode(opening.patch)
    logs.session_id.set(attachment.session_id)
    await quota.acquire(tenant, attachment.session_id)
    try:
        async with endings.store_deadline(_STORE_WAIT_S):
            await attachment.create(
                tenant=tenant, token_hash=credentials.digest(token), dialect=dialect.name, opening=settings
            )
        created = await _admission(log)
        peer.check_present()
        if created.seq:
            await peer.send(created.data)
            raise SessionEnded(CloseCode.BAD_HANDSHAKE)
        await peer.send(orjson.dumps(orjson.loads(created.data) | {"resume_token": token, "attachment_generation": 1}))
    except BaseException as error:
        # Nobody has the token, so nobody can come back. If Redis is away, the session expires.
        with contextlib.suppress(TimeoutError, StoreError):
            await asyncio.wait_for(attachment.discard(), 1)
        await quota.release()
        if isinstance(error, StoreFullError):
            raise endings.no_room("Redis is too full to take another call.") from None
        raise
    return attachment, log


async def _admission(log: OutputLog) -> LogEntry:
    """Wait for a worker's first word: `session.created`, or the error with which its engine refuses the settings."""
    arrivals: asyncio.Queue[list[LogEntry]] = asyncio.Queue()
    tail = log.follow(-1, arrivals.put_nowait)
    try:
        return (await asyncio.wait_for(arrivals.get(), ADMISSION_WAIT_S))[0]
    except TimeoutError:
        raise endings.no_room("Every worker is busy: try again shortly.") from None
    finally:
        tail.stop()


async def _resume(
    peer: ClientSocket, store: Store, quota: CallQuota, grant: Grant | Problem, token: object, last_seq: object
) -> Joined:
    if not isinstance(token, str):
        raise endings.bad_handshake("invalid_session_resume", "'resume_token' must be a string.", "resume_token")
    if not isinstance(last_seq, int | str) or not re.fullmatch("[0-9]{1,18}", str(last_seq)):
        raise endings.bad_handshake("invalid_session_resume", "'last_seq' must be a number from 0.", "last_seq")
    cursor, session_id = int(last_seq), credentials.session_of(token)
    if (shard := store.shard_of(session_id)) is None:
        raise endings.bad_token()
    log = OutputLog(shard, session_id)
    peer.read_ahead()
    async with endings.store_deadline(_STORE_WAIT_S):
        while True:
            identity = await identify(shard, session_id)
            _check_resume(identity, grant, token, cursor)
            logs.session_id.set(session_id)
            await quota.acquire(identity.tenant, session_id)
            # A gateway that was frozen may only now be reading a request whose client went elsewhere long ago.
            peer.check_present()
            attachment = Attachment.new(shard, identity.model, session_id)
            with contextlib.suppress(FencedError):
                counters = await attachment.attach(identity)
                break
        dialect = DIALECTS[identity.dialect]
        fields, cursor = await SessionSummary(log, dialect.encoder(session_id)).at(cursor)
    await peer.notify(
        {
            "type": "session.resumed",
            "session_id": session_id,
            "resume_token": token,
            "attachment_generation": identity.attachments + 1,
            "last_received_client_event_seq": counters.client_seq,
            "input_audio_bytes": counters.audio_bytes,
            **fields,
        }
    )
    metrics.RESUMES.inc()
    return Joined(attachment, log, dialect, counters, cursor, identity.attachments + 1)


def _check_resume(identity: Identity, grant: Grant | Problem, token: str, cursor: int) -> None:
    """The token alone is enough, but not in the hands of another tenant."""
    is_anothers = isinstance(grant, Grant) and grant.tenant != identity.tenant
    if is_anothers or not credentials.token_matches(token, identity.token_hash):
        raise endings.bad_token()
    if cursor > identity.output_seq:
        raise endings.conflict(f"Event {cursor} was never sent: the newest is {identity.output_seq}.", "last_seq")
    if identity.closed and cursor == identity.output_seq:
        raise endings.expired()
    if identity.contests >= _MAX_CONTESTS:
        raise endings.conflict("Two clients keep taking this session from each other.")
