"""The names that a client may give for a model, a voice and a language."""

import re
from collections.abc import Collection

from msgspec.structs import replace

from stayline.domain.config import Config
from stayline.domain.errors import Refusal
from stayline.domain.validation import did_you_mean, shorten
from stayline.language import name_of

# What stock clients send unasked: OpenAI's hosted models, and those in vllm-omni's examples. `gpt-oss` is open, and
# so the name of a model that somebody may serve.
_STOCK = re.compile(
    r"(?i)|default|any|(chat)?gpt-(?!oss)[\w.-]+|o\d[\w-]*|whisper-1|tts-1[\w-]*"
    r"|openbmb/MiniCPM-o[\w.-]*|Qwen/Qwen[\w.]*-Omni[\w-]*"
    r"|nvidia/personaplex[\w.-]*|nvidia/[\w.-]*VoiceChat[\w.-]*"
)


def is_stock(name: str) -> bool:
    """Whether the name stands for the default model, unless one is served under it."""
    return _STOCK.fullmatch(name) is not None


def not_found(name: str, served: Collection[str]) -> Refusal:
    known = ", ".join(served) or "none"
    message = f"There is no model '{shorten(name)}'. Served are: {known}.{did_you_mean(name, served)}"
    return Refusal("model_not_found", message, "model")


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


def check_languages(config: Config, param: str) -> None:
    """Raise `Refusal` for a listed language that the engine cannot hear or speak, or for a voice that it lacks."""
    can, codes = config.capabilities, [each.code for each in config.languages]
    for language in config.languages:
        at, name = f"{param}.{language.code}", name_of(language.code)
        if can.heard_languages and language.code not in can.heard_languages:
            message = f"This model's recognizer does not know {name}. Give the workers another --asr-model."
            raise Refusal("unsupported_language", message, at)
        if language.voice:
            check_voice(replace(config, voice=language.voice), f"{at}.voice")
        elif config.speaks and can.spoken_languages and language.code not in can.spoken_languages:
            spoken = ", ".join(map(name_of, can.spoken_languages))
            message = f"No voice of this model speaks {name}, only {spoken}. Add one to the workers' --tts-voice."
            raise Refusal("unsupported_language", message, at)
    for code in config.transcription.codes if config.transcription and codes else ():
        if code not in codes:
            raise Refusal(
                "invalid_value", f"The transcription's language '{code}' is not among the 'languages'.", param
            )


def check_verbatim(config: Config, param: str) -> None:
    if not config.capabilities.speaks_verbatim:
        raise Refusal("verbatim_unsupported", "This model cannot be made to say exact words.", param)
