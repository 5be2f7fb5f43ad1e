"""How many tokens the beginning of the model's context takes."""

import logging
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from stayline.audio import SAMPLE_BYTES
from stayline_worker.engines.minicpm.voices import SAMPLES_PER_TOKEN
from stayline_worker.inference.files import cached_first

log = logging.getLogger(__name__)

CHECKPOINT = "openbmb/MiniCPM-o-4_5"
DEFAULT_INSTRUCTIONS = "Streaming Omni Conversation."


class TokenCounter:
    def __init__(self, checkpoint: str) -> None:
        """If the tokenizer cannot be loaded, estimate. The count only guards limits: the sidecar makes its own."""
        self._tokenizer = None
        try:
            file = Path(checkpoint).expanduser() / "tokenizer.json"
            if not file.is_file():
                file = cached_first(lambda **how: hf_hub_download(checkpoint, "tokenizer.json", **how))
            self._tokenizer = Tokenizer.from_file(str(file))
        except Exception as error:
            cause = type(error).__name__
            log.warning("Estimating token counts, for want of the tokenizer of %s: %s", checkpoint, cause)

    def context(self, instructions: str, clip: bytes | None, initial_text: str = "") -> int:
        prefix, suffix = f"<|im_start|>system\n{instructions or DEFAULT_INSTRUCTIONS}", "<|im_end|>"
        if clip:
            prefix, suffix = f"{prefix}\n<|audio_start|>", f"<|audio_end|>{suffix}"
        if initial_text:
            suffix += f"\n<|im_start|>user\n{initial_text}<|im_end|>\n<|im_start|>assistant\n"
        return self._count(prefix) + len(clip or b"") // SAMPLE_BYTES // SAMPLES_PER_TOKEN + self._count(suffix)

    def _count(self, text: str) -> int:
        if self._tokenizer is None:
            return estimate(text)
        return len(self._tokenizer.encode(text, add_special_tokens=False).ids)


def estimate(text: str) -> int:
    return len(text.encode()) // 3
