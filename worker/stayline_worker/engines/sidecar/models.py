"""What we know of the model behind a sidecar: what the sidecar reports of it, and what its plugin leaves unsaid.

vllm-omni reports how a model takes turns, its period and whether it takes images. It does not report the rate of its
input, its tools, its voices or its context, so those are listed here for the models that it ships.
"""

from dataclasses import dataclass, replace

import msgspec
from msgspec import Struct

from stayline.domain.validation import Json
from stayline_worker.inference.naming import model_name

# A model with a shorter period works on a codec's frames.
_MAX_FRAME_MS = 160


class ReportedCapabilities(Struct, frozen=True):
    """The part of `session.capabilities` that we go by."""

    supports_model_native_turn_policy: bool
    supports_client_commit: bool = True
    supports_text_only_turn: bool = False
    supports_image_input: bool = False
    required_input_modalities: tuple[str, ...] = ("audio",)
    optional_input_modalities: tuple[str, ...] = ()
    chunk_period_ms: int | None = None


@dataclass(frozen=True)
class ContextSize:
    """In tokens."""

    total: int
    # The instructions and the voice must leave this much, for a recap of the conversation and some of the call.
    min_free: int
    # With this little left, the next lull is used to start afresh.
    spare: int
    # What one period of the call takes while the model listens, and at most while it speaks; and what an image takes.
    listening: int = 1
    speaking: int = 1
    image: int = 0


@dataclass(frozen=True)
class DuplexModel:
    # The name that clients ask for.
    name: str
    # It hears all of the call and decides itself when to speak. Otherwise it answers the turns that it is given.
    is_native: bool
    period_ms: int = 1000
    takes_commits: bool = True
    sees_images: bool = False

    # A part of its checkpoint's name, in lower case.
    checkpoint: str = ""
    input_rate_hz: int = 16_000
    # None for any number.
    max_tools: int | None = 0
    # The voices of its checkpoint, the default first, each of which the sidecar knows as a `.pt` file.
    voices: tuple[str, ...] = ()
    # None if we do not know it. A context that overflows is then begun again only once the sidecar has failed on it.
    context: ContextSize | None = None
    # How much of a lost conversation is told to the model again. It has to read all of it before its next word.
    recap_chars: int = 6000

    @property
    def is_lockstep(self) -> bool:
        """It gives a frame of audio, silent or not, for each that it hears, and cannot be forced to listen."""
        return self.is_native and self.period_ms <= _MAX_FRAME_MS

    @property
    def is_minicpm(self) -> bool:
        return self.name == MINICPM_O.name


_PERSONAPLEX_VOICES = {"NATF": 4, "NATM": 4, "VARF": 5, "VARM": 5}

MINICPM_O = DuplexModel(
    "minicpm-o",
    is_native=True,
    sees_images=True,
    checkpoint="minicpm-o",
    context=ContextSize(40_960, min_free=12_000, spare=120 * 32, listening=13, speaking=32, image=66),
)
QWEN3_OMNI = DuplexModel("qwen3-omni", is_native=False, sees_images=True, checkpoint="qwen3-omni", max_tools=None)
PERSONAPLEX = DuplexModel(
    "personaplex",
    is_native=True,
    period_ms=80,
    takes_commits=False,
    checkpoint="personaplex",
    input_rate_hz=24_000,
    voices=tuple(
        dict.fromkeys(["NATF2", *(f"{kind}{n}" for kind, count in _PERSONAPLEX_VOICES.items() for n in range(count))])
    ),
    context=ContextSize(3000, min_free=1800, spare=375),
    recap_chars=1500,
)
NEMOTRON_VOICECHAT = DuplexModel(
    "nemotron-voicechat",
    is_native=True,
    period_ms=80,
    checkpoint="voicechat",
    max_tools=5,
    context=ContextSize(8192, min_free=4000, spare=750),
    recap_chars=3000,
)
KNOWN = (MINICPM_O, QWEN3_OMNI, PERSONAPLEX, NEMOTRON_VOICECHAT)


def model_of(session: Json) -> DuplexModel:
    """The model that a `session.created` describes. Raise `ValueError` for one that cannot hold a call.

    A checkpoint may be in a folder of any name, so a model is recognized by what is reported of it.
    """
    can = msgspec.convert(session.get("capabilities"), ReportedCapabilities)
    if set(can.required_input_modalities) - {"audio"}:
        raise ValueError("its model cannot do without video")
    if not (can.supports_model_native_turn_policy or can.supports_text_only_turn):
        raise ValueError("its model takes turns, but cannot be given a conversation")
    reported = DuplexModel(
        model_name(str(session.get("model") or "sidecar")),
        can.supports_model_native_turn_policy,
        can.chunk_period_ms or 1000,
        can.supports_client_commit,
        max_tools=0 if can.supports_model_native_turn_policy else None,
    )
    model = next((each for each in KNOWN if _turn_taking(each) == _turn_taking(reported)), reported)
    # Video is reported unless a plugin says otherwise. The lockstep plugins do not, and drop every frame.
    takes_frames = "video" in can.optional_input_modalities and not model.is_lockstep
    return replace(model, sees_images=takes_frames if model.is_native else can.supports_image_input)


def _turn_taking(model: DuplexModel) -> tuple[bool, int, bool]:
    return model.is_native, model.period_ms, model.takes_commits
