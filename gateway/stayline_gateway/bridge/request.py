"""What a client asks for when it connects. Each transport reads that from its own wire."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import msgspec

from stayline.agents.names import names_an_agent
from stayline.dialects import SIDEBAND, Dialect
from stayline.dialects.base import Opening
from stayline.domain.config import ConfigPatch, ToolRights
from stayline.domain.errors import Problem, Refusal
from stayline.domain.limits import MAX_ID_CHARS
from stayline.domain.names import is_stock
from stayline.domain.rights import tool_rights
from stayline.domain.rights.locking import only_formats
from stayline.domain.validation import Json
from stayline.store.calls.attachment import Receipt
from stayline_gateway.auth.access import Grant
from stayline_gateway.auth.quota import CallQuota
from stayline_gateway.bridge.output.playout import Playout
from stayline_gateway.bridge.transport import Video


@dataclass(frozen=True)
class ConnectRequest:
    # The dialect of a new session. A resumed session keeps its own.
    dialect: Dialect
    # A `Problem` if the client's key was refused. The client can then only resume, which needs no key.
    grant: Grant | Problem
    # The call to resume, and the number of the last event that the client got. The handshake validates both.
    resume_token: str | None = None
    last_seq: int | str = 0
    # In their place, a phone call whose ticket the transport has redeemed.
    phone_call_id: str = ""
    # Whether to wait for a first message, which is a `session.resume` or has the settings of a new session.
    client_speaks_first: bool = False
    wants_input_acks: bool = False
    # The playout of a transport that sends speech in real time, and not as events.
    playout: Playout | None = None
    video: Video | None = None
    # Is shown the receipt of each write of input.
    on_receipt: Callable[[Receipt], None] | None = None
    # In place of the usual one, for a caller of an agent that is open to the public.
    quota: CallQuota | None = None
    # Settings of a new session.
    model: str = ""
    transcription_only: bool = False
    extra_body: Json = field(default_factory=dict)
    settings: ConfigPatch | None = None
    # For an agent, from the URL.
    variables: Mapping[str, str] = field(default_factory=dict)
    # The request is a backend's, but the connection goes on to a browser. So that has only a caller's rights.
    is_relayed: bool = False

    def opening(self, first_event: Json | None, grant: Grant) -> Opening:
        """The settings of a new session. The first event overrides this request, which overrides a client secret."""
        opening = self.dialect.opening(first_event)
        patch, labels = self.settings or opening.patch, grant.tenant.tool_servers
        if self.variables and grant.secret:
            raise Refusal("insufficient_permissions", "A client secret's holder cannot set variables.", "variables")
        if agent := self._agent_named(patch, grant):
            return replace(opening, patch=_for_agent(agent, patch, grant.patch))
        if self.variables:
            raise Refusal("invalid_value", "Only a call to an agent takes variables.", "variables")
        if grant.secret:
            rights = tool_rights.for_holder_of(grant.patch, labels)
        else:
            rights = tool_rights.for_holder_of(patch, labels) if self.is_relayed else ToolRights(labels)
        patch = self._over(grant.patch, patch if grant.patch.locked else tool_rights.limit_caller(patch, rights))
        tool_rights.check_labels(patch, labels)
        return replace(opening, patch=msgspec.structs.replace(patch, tool_rights=rights))

    def _agent_named(self, patch: ConfigPatch, grant: Grant) -> str | None:
        """The model's name, if it is an agent's. A stock name that a client sends unasked does not undo its URL's."""
        if names_an_agent(minted := grant.patch.requested_model or ""):
            return minted
        in_settings = patch.requested_model or ""
        if grant.patch.locked or not names_an_agent(asked := self.model if is_stock(in_settings) else in_settings):
            return None
        if grant.secret:
            raise Refusal("insufficient_permissions", "This client secret was not made for that agent.", "model")
        return asked

    def _over(self, minted: ConfigPatch, patch: ConfigPatch) -> ConfigPatch:
        if minted.locked:
            # Which protocol's rules hold is the dialect's to say, not the client's.
            return only_formats(patch, msgspec.structs.replace(minted, duplex=patch.duplex))
        if self.model and patch.requested_model is msgspec.UNSET:
            patch = msgspec.structs.replace(patch, requested_model=self.model[:MAX_ID_CHARS])
        if self.transcription_only:
            patch = msgspec.structs.replace(patch, kind="transcription")
        if self.extra_body:
            patch = msgspec.structs.replace(patch, extra_body=self.extra_body | (patch.extra_body or {}))
        given = {name: value for name, value in msgspec.structs.asdict(patch).items() if value is not msgspec.UNSET}
        # A client that sends one of OpenAI's names unasked must not undo its backend's choice of a model.
        if minted.requested_model and is_stock(given.get("requested_model", "")):
            given["requested_model"] = minted.requested_model
        return msgspec.structs.replace(minted, **given)


def _for_agent(model: str, asked: ConfigPatch, minted: ConfigPatch) -> ConfigPatch:
    """An agent's caller is locked, whatever its key. It sets only what belongs to its own connection."""
    if asked.live and asked.live.history:
        raise Refusal("session_locked", "A call to an agent begins with no conversation.", "session.input")
    own = ConfigPatch(requested_model=model, duplex=asked.duplex, live=asked.live)
    return only_formats(asked, only_formats(minted, own))


@dataclass(frozen=True)
class JoinRequest:
    """Of a sideband, whose API key has been checked."""

    call_id: str
    grant: Grant
    # The sideband that resumes, if one does, and the number of the last event that it got.
    sideband_id: str | None = None
    last_seq: int | str = 0
    listens: bool = False
    wants_input_acks: bool = False
    dialect: Dialect = SIDEBAND


def cursor_of(last_seq: object) -> int:
    if not isinstance(last_seq, int | str) or not re.fullmatch("[0-9]{1,18}", str(last_seq)):
        raise Refusal("invalid_session_resume", "'last_seq' must be a number from 0.", "last_seq")
    return int(last_seq)
