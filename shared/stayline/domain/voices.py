"""Which names a client may give as its voice."""

from stayline.domain.config import Config
from stayline.domain.errors import Refusal
from stayline.domain.validation import shorten

# OpenAI's clients send one of OpenAI's names unasked. Each gets the default voice, unless the operator has assigned it.
_OPENAI = "alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse"
GENERIC_VOICES = frozenset({"default", *_OPENAI.split()})


def check_voice(config: Config, param: str) -> None:
    """An engine that lists no voices is the judge of a name itself. Live has ever new names, and refuses none."""
    voices, aliases = config.capabilities.voices, config.capabilities.voice_aliases
    if (
        voices
        and not config.live
        and config.voice.lower() not in {*GENERIC_VOICES, *map(str.lower, (*voices, *aliases))}
    ):
        message = f"There is no voice '{shorten(config.voice)}'. This model has: {', '.join(voices)}."
        raise Refusal("invalid_value", message, param)


def check_verbatim(config: Config, param: str) -> None:
    if config.streaming or not config.capabilities.speaks_verbatim:
        raise Refusal("verbatim_unsupported", "This model cannot be made to say exact words.", param)
