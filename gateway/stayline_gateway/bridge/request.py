"""What a socket's request says: its dialect, who speaks first, and whom it is from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import msgspec
from starlette.websockets import WebSocket

from stayline.dialects import BETA, FLAT, OMNI, REALTIME, Dialect
from stayline.dialects.base import Opening
from stayline.domain.errors import Problem
from stayline.domain.limits import MAX_ID_CHARS
from stayline.domain.validation import Json
from stayline_gateway.auth.access import Grant

_YES, _NO = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
# Keys of `extra_body` that vllm-omni also takes from the URL.
_NATIVE_FLAGS = ("minicpmo45_native_duplex", "native_duplex")


def _flag(query: Mapping[str, str], name: str) -> bool | None:
    value = query.get(name, "").strip().lower()
    return True if value in _YES else False if value in _NO else None


def realtime_dialect(socket: WebSocket) -> Dialect:
    """Which of the three dialects of `/v1/realtime` a request asks for. Browsers can only say so by subprotocol."""
    if _flag(socket.query_params, "duplex"):
        return OMNI
    by_header = any("realtime=v1" in value for value in socket.headers.getlist("openai-beta"))
    return BETA if by_header or "openai-beta.realtime-v1" in socket.scope["subprotocols"] else REALTIME


@dataclass(frozen=True)
class ConnectRequest:
    # The dialect of a new session. One that is resumed keeps its own.
    dialect: Dialect
    query: Mapping[str, str]
    # A problem leaves it only a resume.
    grant: Grant | Problem

    @property
    def wants_input_acks(self) -> bool:
        return _flag(self.query, "input_acks") is True

    @property
    def client_speaks_first(self) -> bool:
        if self.dialect is FLAT or (self.dialect is OMNI and "model" not in self.query):
            return True
        return _flag(self.query, "resume") is True or _flag(self.query, "autostart") is False

    def opening(self, first_event: Json | None) -> Opening:
        """The settings of a new session: those of the first message, over the URL's, over a client secret's."""
        opening = self.dialect.opening(first_event)
        patch = opening.patch
        if (model := self.query.get("model")) and patch.requested_model is msgspec.UNSET:
            patch = msgspec.structs.replace(patch, requested_model=model[:MAX_ID_CHARS])
        if self.query.get("intent") == "transcription":
            patch = msgspec.structs.replace(patch, kind="transcription")
        for name in _NATIVE_FLAGS:
            if (native := _flag(self.query, name)) is not None:
                patch = msgspec.structs.replace(patch, extra_body={name: native, **(patch.extra_body or {})})
        if isinstance(self.grant, Grant):
            granted = msgspec.structs.asdict(self.grant.patch)
            unset = {name: value for name, value in granted.items() if getattr(patch, name) is msgspec.UNSET}
            patch = msgspec.structs.replace(patch, **unset)
        return replace(opening, patch=patch)
