"""What a client asks for when it connects. Each transport reads that from its own wire."""

from dataclasses import dataclass, field, replace

import msgspec

from stayline.dialects import Dialect
from stayline.dialects.base import Opening
from stayline.domain.errors import Problem
from stayline.domain.limits import MAX_ID_CHARS
from stayline.domain.validation import Json
from stayline_gateway.auth.access import Grant


@dataclass(frozen=True)
class ConnectRequest:
    # The dialect of a new session. A resumed session keeps its own.
    dialect: Dialect
    # A `Problem` if the client's key was refused. The client can then only resume, which needs no key.
    grant: Grant | Problem
    # The call to resume, and the number of the last event that the client got. The handshake validates both.
    resume_token: str | None = None
    last_seq: int | str = 0
    # Whether to wait for a first message, which is a `session.resume` or has the settings of a new session.
    client_speaks_first: bool = False
    wants_input_acks: bool = False
    # Settings of a new session.
    model: str = ""
    transcription_only: bool = False
    extra_body: Json = field(default_factory=dict)

    def opening(self, first_event: Json | None, grant: Grant) -> Opening:
        """The settings of a new session. The first event overrides this request, which overrides a client secret."""
        opening = self.dialect.opening(first_event)
        patch = opening.patch
        if self.model and patch.requested_model is msgspec.UNSET:
            patch = msgspec.structs.replace(patch, requested_model=self.model[:MAX_ID_CHARS])
        if self.transcription_only:
            patch = msgspec.structs.replace(patch, kind="transcription")
        if self.extra_body:
            patch = msgspec.structs.replace(patch, extra_body=self.extra_body | (patch.extra_body or {}))
        given = {name: value for name, value in msgspec.structs.asdict(patch).items() if value is not msgspec.UNSET}
        return replace(opening, patch=msgspec.structs.replace(grant.patch, **given))
