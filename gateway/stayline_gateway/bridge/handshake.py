"""Attaches a connection to a call: opens a new session, or resumes the one that the client's token names."""

import asyncio
import contextlib
import dataclasses
import time
from dataclasses import dataclass

import orjson

from stayline.dialects import DIALECTS, LIVE, Dialect
from stayline.domain.commands import Command
from stayline.domain.errors import CallError, FencedError, Problem, Refusal
from stayline.domain.validation import Json
from stayline.runtime import logs
from stayline.store.calls.attachment import Attachment, Counters, Identity, identify
from stayline.store.calls.log import LogState, OutputLog, Position
from stayline_gateway import metrics
from stayline_gateway.auth import credentials
from stayline_gateway.auth.access import Grant
from stayline_gateway.auth.quota import CallQuota
from stayline_gateway.auth.tenant import Tenant
from stayline_gateway.bridge.context import GatewayContext
from stayline_gateway.bridge.input_decoder import parse
from stayline_gateway.bridge.opening import CONNECT_WAIT_S, open_session
from stayline_gateway.bridge.output.relay import SessionEnded
from stayline_gateway.bridge.output.sinks import estimate_played
from stayline_gateway.bridge.output.summaries import Summaries
from stayline_gateway.bridge.request import ConnectRequest, cursor_of
from stayline_gateway.bridge.transport import Ending, Message, Transport, notify
from stayline_gateway.store_errors import SESSION_GONE, store_deadline

# A contest is a resume that cuts off a client which is still connected. After this many close together, resumes fail.
_MAX_CONTESTS = 5


@dataclass(frozen=True)
class AttachedCall:
    """A call to which a connection is attached. The client has been sent `session.created` or `session.resumed`."""

    attachment: Attachment
    log: OutputLog
    dialect: Dialect
    # How far the input has come, and the number of the last output event that the client has.
    counters: Counters
    cursor: int
    # How many connections the call has had, this one included.
    attachments: int
    # A message that came before the session was open. If it gave the session's settings, it is already decoded.
    first_message: Message | None = None
    first_commands: list[Command] | None = None
    # If this connection or the last one is paced: from where the speech goes on.
    played: Position | None = None
    # If this connection is paced: when the call began, by this process's monotonic clock.
    began_at: float = 0

    def age_ms(self) -> int:
        """Redis tells a call's age to gateways and workers alike, so their wall clocks need not agree."""
        return int((time.monotonic() - self.began_at) * 1000)


@dataclass(frozen=True)
class Handshake:
    transport: Transport
    context: GatewayContext
    request: ConnectRequest
    quota: CallQuota

    async def run(self) -> AttachedCall:
        request = self.request
        if request.phone_call_id:
            return await self._take_up(request.phone_call_id, "", 0)
        if request.resume_token is not None:
            return await self._resume(request.resume_token, request.last_seq)
        if not request.client_speaks_first:
            return await self._open(None, None)
        message, event = await self._receive_first()
        if event and event.get("type") == "session.resume":
            return await self._resume(event.get("resume_token"), event.get("last_received_server_event_seq", 0))
        return await self._open(message, event)

    @property
    def _is_paced(self) -> bool:
        return self.request.playout is not None

    async def _receive_first(self) -> tuple[Message, Json | None]:
        try:
            async with asyncio.timeout(wait_s := self.request.dialect.first_message_wait_s):
                message = await self.transport.receive()
            assert isinstance(message, Message)  # Only the clients of a socket speak first.
        except TimeoutError:
            raise Refusal("config_timeout", f"No message came in {wait_s:.0f} s.") from None
        try:
            return message, parse(message)
        except Refusal:
            if self.request.dialect.native_resume:
                raise
            return message, None  # OpenAI's dialects open the session anyway, and report the error within it.

    async def _open(self, first_message: Message | None, first_event: Json | None) -> AttachedCall:
        dialect, grant = self.request.dialect, self.request.grant
        if isinstance(grant, Problem):
            raise CallError(grant)
        opening = self.request.opening(first_event, grant)
        grant = dataclasses.replace(grant, variables={**grant.variables, **self.request.variables})
        async with open_session(self.context, self.quota, grant, opening.patch, dialect) as (attachment, token, first):
            began_at = 0.0
            if self._is_paced:
                async with store_deadline(CONNECT_WAIT_S):
                    began_at = _began_at(await identify(attachment.shard, attachment.session_id))
            await self.transport.check_connected()
            if first.seq:
                await self.transport.send(first.data)
                raise SessionEnded(Ending.SETTINGS_REFUSED)
            created = orjson.loads(first.data) | {"resume_token": token, "attachment_generation": 1}
            await self.transport.send(orjson.dumps(created))
        log = OutputLog(attachment.shard, attachment.session_id)
        commands = opening.commands
        return AttachedCall(attachment, log, dialect, Counters(), 0, 1, first_message, commands, began_at=began_at)

    async def _resume(self, token: object, last_seq: object) -> AttachedCall:
        if not isinstance(token, str):
            raise Refusal("invalid_session_resume", "'resume_token' must be a string.", "resume_token")
        return await self._take_up(credentials.session_of(token), token, cursor_of(last_seq))

    def _check_token(self, identity: Identity, token: str) -> None:
        """A resume needs only the token. But if it comes with a valid key, that must be the key of the call's tenant.

        A public call resumes only by its agent's own routes, where its limits hold, and no other call does.
        """
        grant = self.request.grant
        is_other_tenant = isinstance(grant, Grant) and identity.tenant not in grant.tenant.ids
        is_other_route = identity.public_agent != self.quota.public_agent
        if is_other_tenant or is_other_route or not credentials.token_matches(token, identity.token_hash):
            raise CallError(credentials.BAD_TOKEN)

    async def _take_up(self, session_id: str, token: str, cursor: int) -> AttachedCall:
        is_phone = bool(self.request.phone_call_id)
        if (shard := self.context.store.shard_of(session_id)) is None:
            raise CallError(credentials.BAD_TOKEN)
        async with store_deadline(CONNECT_WAIT_S):
            while True:
                identity = await identify(shard, session_id)
                began_at = _began_at(identity)
                if is_phone:  # A phone needs speech, and no events.
                    cursor = identity.output_seq
                else:
                    self._check_token(identity, token)
                check_cursor(identity, cursor)
                if identity.contests >= _MAX_CONTESTS:
                    raise Refusal("session_resume_conflict", "Two clients keep taking this session from each other.")
                if (identity.dialect == LIVE.name) != (self.request.dialect.name == LIVE.name):
                    raise Refusal("unsupported_session_resume", "A call cannot move between the Live API and another.")
                if self._is_paced and DIALECTS[identity.dialect].native_resume:
                    raise Refusal("unsupported_session_resume", "A duplex call can only be resumed on a WebSocket.")
                logs.session_id.set(session_id)
                tenant = self.context.access.tenants.owner_of(identity.tenant) or Tenant(identity.tenant)
                await self.quota.acquire(
                    tenant, session_id, identity.model, is_resume=True, has_slot=not identity.parked
                )
                # If this gateway was frozen, the client may have resumed elsewhere long ago. Do not cut it off there.
                await self.transport.check_connected()
                attachment = Attachment.new(shard, identity.model, session_id)
                with contextlib.suppress(FencedError):  # Another resume came between `identify` and `attach`.
                    counters = await attachment.attach(identity, paced=self._is_paced)
                    break
            log, asked = OutputLog(shard, session_id), self.request.dialect
            dialect = asked if asked.name == identity.dialect else DIALECTS[identity.dialect]
            summary, cursor = await Summaries(log, dialect.encoder(session_id), attachment).since(cursor)
            played = identity.read_played() or (Position() if is_phone else None)
            played = played or (await estimate_played(log) if self._is_paced else None)
        # A phone call is opened without a caller, so its first stream is no resume.
        attachments = identity.attachments + 1 - is_phone
        resumed = {
            "type": dialect.resumed,
            "session_id": session_id,
            "resume_token": token,
            "attachment_generation": attachments,
            "last_received_client_event_seq": counters.client_seq,
            "input_audio_bytes": counters.audio_bytes,
        }
        await notify(self.transport, resumed | summary)
        metrics.RESUMES.inc(attachments > 1)
        return AttachedCall(attachment, log, dialect, counters, cursor, attachments, played=played, began_at=began_at)


def _began_at(identity: Identity) -> float:
    """For an identity that has just been read."""
    return time.monotonic() - identity.age_ms / 1000


def check_cursor(state: LogState, cursor: int) -> None:
    """Refuse a resume, a caller's or a sideband's, from an event that was never sent or that was the last of all."""
    if cursor > state.output_seq:
        message = f"Event {cursor} was never sent: the newest is {state.output_seq}."
        raise Refusal("session_resume_conflict", message, "last_seq")
    if state.closed and cursor == state.output_seq:
        raise CallError(SESSION_GONE)
