"""An engine that answers each typed message with the same words in Morse code.

pip install examples/engine
stayline check-engine --engine morse
stayline up --engine morse --engine-options '{"pitch_hz": 600}'
"""

from collections.abc import AsyncGenerator
from typing import Any

import numpy as np

from stayline_worker.engine import BaseEngine, Config, Phrase, Request, ServingRuntimeConfigError

RATE = 24_000
LETTERS = ".- -... -.-. -.. . ..-. --. .... .. .--- -.- .-.. -- -. --- .--. --.- .-. ... - ..- ...- .-- -..- -.-- --.."
CODES = dict(zip("abcdefghijklmnopqrstuvwxyz", LETTERS.split(), strict=True))


class Morse(BaseEngine):
    # Clients ask for this as their model.
    adapter_id = "morse"
    # The operator sets the pitch, so a client that puts it into `extra_body` is refused.
    private_runtime_config_keys = frozenset({"pitch_hz"})

    async def prepare_runtime_config(self, config: Config) -> dict[str, Any]:
        """This is stored with the session, so a call keeps its pitch on a worker that has another."""
        return self.runtime_config_for_update(config, {"pitch_hz": self.options.engine_options.get("pitch_hz", 700)})

    def runtime_config_for_update(self, config: Config, current: dict[str, Any]) -> dict[str, Any]:
        words_per_minute = config.extra_body.get("words_per_minute", 20)
        if words_per_minute not in range(5, 61):
            raise ServingRuntimeConfigError("'words_per_minute' must be from 5 to 60.", code="invalid_speed")
        return current | {"dot_samples": int(RATE * 1.2 / words_per_minute)}

    async def respond(self, request: Request) -> AsyncGenerator[Phrase, None]:
        words = request.messages[-1].text.split() if request.messages else []
        # After a takeover, the request says how far the last worker came.
        for word in words[len(request.spoken_text.split()) :]:
            yield Phrase(f"{word} ", beep(word[:40], **request.runtime_config))


def beep(word: str, pitch_hz: float, dot_samples: int) -> bytes:
    letters = ("0".join("1" if mark == "." else "111" for mark in CODES.get(char, "")) for char in word.lower())
    key = np.repeat([bit == "1" for bit in "000".join(letters) + "0000000"], dot_samples)
    return (key * 10_000 * np.sin(2 * np.pi * pitch_hz * np.arange(len(key)) / RATE)).astype("<i2").tobytes()
