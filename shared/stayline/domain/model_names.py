"""Which model answers to the name that a client asks for."""

import re
from collections.abc import Collection

from stayline.domain.errors import Refusal
from stayline.domain.validation import did_you_mean, shorten

# What stock clients send unasked: OpenAI's hosted models, and those in vllm-omni's examples. `gpt-oss` is open, and
# so the name of a model that somebody may serve.
_STOCK = re.compile(
    r"(?i)|default|any|(chat)?gpt-(?!oss)[\w.-]+|o\d[\w-]*|whisper-1|tts-1[\w-]*"
    r"|openbmb/MiniCPM-o[\w.-]*|Qwen/Qwen[\w.]*-Omni[\w-]*"
)


def is_stock(name: str) -> bool:
    """Whether the name stands for the default model, unless one is served under it."""
    return _STOCK.fullmatch(name) is not None


def not_found(name: str, served: Collection[str]) -> Refusal:
    known = ", ".join(served) or "none"
    message = f"There is no model '{shorten(name)}'. Served are: {known}.{did_you_mean(name, served)}"
    return Refusal("model_not_found", message, "model")
