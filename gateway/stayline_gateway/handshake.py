"""Opens a new session for a socket, or resumes the one that its token names."""

import asyncio
import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass

import orjson

from stayline.dialects import DIALECTS, REALTIME, Dialect
from stayline.errors import FencedError, Refusal, StoreError, StoreFullError
from stayline.limits import ADMISSION_WAIT_S, FIRST_MESSAGE_WAIT_S
from stayline.store.attachment import Attachment, Counters, Identity, identify
from stayline.store.log import Output, OutputLog
from stayline.store.shards import Store
from stayline_gateway import auth, endings
from stayline_gateway.intake import parse
from stayline_gateway.peer import Frame, Peer
from stayline_gateway.recap import Recap

_YES, _NO = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
# Shorter than a live call's patience: a caller who is refused can try another gateway.
_STORE_WAIT_S = 5.0
_MAX_CONTESTS = 5


@dataclass(frozen=True)
class Hello:
    """What a socket's request said."""

    query: Mapping[str, str]
    # None if it had no valid API key, which leaves it only a resume.
    tenant: str | None

    def flag(self, name: str) -> bool | None:
        value = self.query.get(name, "").strip().lower()
        return True if value in _YES else False if value in _NO else None

    @property
    def client_speaks_first(self) -> bool:
        return self.flag("resume") is True or self.flag("autostart") is False


@dataclass(frozen=True)
class Joined:
    """A session that this socket now holds, and whose first event it has been sent."""

    attachment: Attachment
    log: OutputLog
    dialect: Dialect
    counters: Counters
    cursor: int
    # An event that came before the session was open.
    first_frame: Frame | None = None


async def join(peer: Peer, store: Store, hello: Hello) -> Joined:
    if "resume_token" in hello.query:
        return await _resume(peer, store, hello.query["resume_token"], hello.query.get("last_seq", 0))
    first_frame = None
    if hello.client_speaks_first:
        first_frame = await _first_frame(peer)
        with contextlib.suppress(Refusal):
            if (event := parse(first_frame)).get("type") == "session.resume":
                return await _resume(
                    peer, store, event.get("resume_token"), event.get("last_received_server_event_seq", 0)
                )
    if hello.tenant is None:
        raise endings.bad_handshake("invalid_api_key", "A new session needs a valid API key.")
    return await _open(peer, store, hello.tenant, hello.query.get("model"), first_frame)


async def _first_frame(peer: Peer) -> Frame:
    try:
        async with asyncio.timeout(FIRST_MESSAGE_WAIT_S):
            return await peer.receive()
    except TimeoutError:
        raise endings.bad_handshake("config_timeout", f"No message came in {FIRST_MESSAGE_WAIT_S:.0f} s.") from None


async def _open(peer: Peer, store: Store, tenant: str, model: str | None, first_frame: Frame | None) -> Joined:
    shard = store.any_shard()
    peer.read_ahead()
    async with endings.store_deadline(_STORE_WAIT_S):
        models = await shard.models()
    if not models:
        raise endings.no_room("No worker is ready to take a call.")
    attachment = Attachment.new(shard, model if model in models else models[0])
    log, token = OutputLog(shard, attachment.session_id), auth.new_token(attachment.session_id)
    try:
        async with endings.store_deadline(_STORE_WAIT_S):
            await attachment.create(tenant=tenant, token_hash=auth.digest(token), dialect=REALTIME.name)
        created = await _admission(log)
        peer.check_present()
        await peer.send(orjson.dumps(orjson.loads(created.data) | {"resume_token": token}))
    except StoreFullError:
        raise endings.no_room("Redis is too full to take another call.") from None
    except BaseException:
        # Nobody has the token, so nobody can come back. If Redis is away, the session expires.
        with contextlib.suppress(TimeoutError, StoreError):
            await asyncio.wait_for(attachment.discard(), 1)
        raise
    return Joined(attachment, log, REALTIME, Counters(), 0, first_frame)


async def _admission(log: OutputLog) -> Output:
    """Wait for `session.created`, which a worker commits as soon as it has claimed the session."""
    arrivals: asyncio.Queue[list[Output]] = asyncio.Queue()
    tail = log.follow(-1, arrivals.put_nowait)
    try:
        return (await asyncio.wait_for(arrivals.get(), ADMISSION_WAIT_S))[0]
    except TimeoutError:
        raise endings.no_room("Every worker is busy: try again shortly.") from None
    finally:
        tail.stop()


async def _resume(peer: Peer, store: Store, token: object, last_seq: object) -> Joined:
    if not isinstance(token, str):
        raise endings.bad_handshake("invalid_session_resume", "'resume_token' must be a string.", "resume_token")
    if not isinstance(last_seq, int | str) or not re.fullmatch("[0-9]{1,18}", str(last_seq)):
        raise endings.bad_handshake("invalid_session_resume", "'last_seq' must be a number from 0.", "last_seq")
    cursor, session_id = int(last_seq), auth.session_of(token)
    if (shard := store.shard_of(session_id)) is None:
        raise endings.bad_token()
    log = OutputLog(shard, session_id)
    peer.read_ahead()
    async with endings.store_deadline(_STORE_WAIT_S):
        while True:
            identity = await identify(shard, session_id)
            _check_resume(identity, token, cursor)
            # A gateway that was frozen may only now be reading a request whose client went elsewhere long ago.
            peer.check_present()
            attachment = Attachment.new(shard, identity.model, session_id)
            with contextlib.suppress(FencedError):
                counters = await attachment.attach(identity)
                break
        dialect = DIALECTS[identity.dialect]
        fields, cursor = await Recap(log, dialect, session_id).at(cursor)
    await peer.notify(
        {
            "type": "session.resumed",
            "session_id": session_id,
            "resume_token": token,
            "last_received_client_event_seq": counters.client_seq,
            "input_audio_bytes": counters.audio_bytes,
            **fields,
        }
    )
    return Joined(attachment, log, dialect, counters, cursor)


def _check_resume(identity: Identity, token: str, cursor: int) -> None:
    if not auth.token_matches(token, identity.token_hash):
        raise endings.bad_token()
    if cursor > identity.output_seq:
        raise endings.conflict(f"Event {cursor} was never sent: the newest is {identity.output_seq}.", "last_seq")
    if identity.closed and cursor == identity.output_seq:
        raise endings.expired()
    if identity.contests >= _MAX_CONTESTS:
        raise endings.conflict("Two clients keep taking this session from each other.")
