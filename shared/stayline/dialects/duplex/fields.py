"""Reads the duplex protocol's optional fields, in which a value of the wrong JSON type counts as absent."""

from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import UNSET, Meta

from stayline.audio.formats import MAX_RATE, MIN_RATE, Encoding
from stayline.domain.errors import Refusal
from stayline.domain.validation import Json, shorten, unsupported, validate

Rate = Annotated[int, Meta(ge=MIN_RATE, le=MAX_RATE)]

_NAMES: dict[Encoding, tuple[str, ...]] = {
    "pcm16": ("pcm16", "pcm_s16le", "s16le", "pcm", "audio/pcm", "audio/pcm16"),
    "f32": ("pcm_f32le", "f32le", "audio/pcm_f32le"),
    "ulaw": ("g711_ulaw", "ulaw", "mulaw", "g711-ulaw", "audio/g711_ulaw", "audio/pcmu"),
    "alaw": ("g711_alaw", "alaw", "g711-alaw", "audio/g711_alaw", "audio/pcma"),
    "wav": ("wav", "audio/wav"),
}
FORMAT_NAMES = {encoding: names[0] for encoding, names in _NAMES.items()}
# Where the protocol says "pcm" rather than "pcm16".
SHORT_FORMAT_NAMES: dict[Encoding, str] = {**FORMAT_NAMES, "pcm16": "pcm"}
_ENCODINGS = {name: encoding for encoding, names in _NAMES.items() for name in names}


@dataclass(frozen=True)
class Fields:
    json: Json
    # The path of `json` in the event, for errors: empty, or a path that ends in a dot.
    within: str = ""

    def first(self, schema: Any, *paths: str) -> Any:
        """The first value of the right type at any of the dotted `paths`, or UNSET. One out of range is refused."""
        for path in paths:
            name, _, rest = path.partition(".")
            value = self.json.get(name, UNSET)
            while rest and value is not UNSET:
                name, _, rest = rest.partition(".")
                value = value.get(name, UNSET) if isinstance(value, dict) else UNSET
            if value is not UNSET:
                try:
                    return validate(value, schema, self.within + path)
                except Refusal as refusal:
                    if refusal.problem.code != "invalid_type":
                        raise
        return UNSET

    def encoding(self, *paths: str, excluding: Encoding | None = None) -> Encoding | None:
        """A format is a name, or an object with that as its `type`."""
        for path in paths:
            if name := self.first(str, path, f"{path}.type"):
                if (encoding := _ENCODINGS.get(name.strip().lower())) in (None, excluding):
                    unsupported(f"audio as '{shorten(name)}' here", self.within + path, "unsupported_audio_format")
                return encoding
        return None
