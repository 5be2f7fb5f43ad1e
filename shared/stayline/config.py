"""A session's settings, in no dialect's spelling."""

from typing import Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType

Modality = Literal["audio", "text"]


class ServerVad(Struct, frozen=True, tag="server_vad"):
    threshold: float = 0.5
    prefix_padding_ms: int = 300
    silence_duration_ms: int = 500
    create_response: bool = True
    interrupt_response: bool = True


class Transcription(Struct, frozen=True):
    """The client wants to see what it said. The engine transcribes every turn regardless."""

    model: str | None = None
    language: str | None = None


class ConfigPatch(Struct, frozen=True):
    instructions: str | UnsetType = UNSET
    modality: Modality | UnsetType = UNSET
    voice: str | UnsetType = UNSET
    speed: float | UnsetType = UNSET
    max_output_tokens: int | UnsetType | None = UNSET
    turn_detection: ServerVad | UnsetType | None = UNSET
    transcription: Transcription | UnsetType | None = UNSET


class Config(Struct, frozen=True):
    model: str
    instructions: str = ""
    modality: Modality = "audio"
    voice: str = "default"
    speed: float = 1.0
    max_output_tokens: int | None = None
    turn_detection: ServerVad | None = ServerVad()
    transcription: Transcription | None = Transcription()

    def patched(self, patch: ConfigPatch) -> "Config":
        changes = {name: value for name, value in msgspec.structs.asdict(patch).items() if value is not UNSET}
        return msgspec.structs.replace(self, **changes)


class ResponseConfig(Struct, frozen=True):
    """The session's settings as they were when a response began, with that response's overrides."""

    config: Config
    metadata: dict[str, str] | None = None
