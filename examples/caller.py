"""What the examples share: one tool, and a stand-in for a person with a microphone and a loudspeaker.

Each example takes two sound files (WAV, mono, 16-bit, 24 kHz). The caller says the first, talks over the answer with
the second, which should ask about the weather, and hangs up when that has been answered.
"""

import argparse
import asyncio
import time
import wave

RATE = 24_000
BYTES_PER_MS = 48
FRAME_BYTES = 20 * BYTES_PER_MS

WEATHER = {
    "type": "function",
    "name": "get_weather",
    "description": "Get the current weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}


def read(path):
    with wave.open(path) as file:
        if file.getparams()[:3] != (1, 2, RATE):
            raise SystemExit(f"{path} must be mono, 16-bit, at {RATE} Hz.")
        return file.readframes(file.getnframes())


class Caller:
    def __init__(self):
        parser = argparse.ArgumentParser(description=__doc__)
        parser.add_argument("first", type=read)
        parser.add_argument("second", type=read)
        parser.add_argument("--url", default="ws://127.0.0.1:8000")
        self._arguments = parser.parse_args()
        self.url = self._arguments.url
        self.satisfied = asyncio.Event()
        self._forecast_given = False
        self._received_ms = self._ends_at = 0.0

    async def microphone(self):
        """Frames of 20 ms, in real time and for ever."""
        speech, interruption, due = self._arguments.first, self._arguments.second, time.monotonic()
        greeting_ms = self._received_ms
        while True:
            if not speech and self._received_ms - greeting_ms - self.unplayed_ms > 800:
                speech, interruption = interruption, b""
            yield speech[:FRAME_BYTES].ljust(FRAME_BYTES, b"\0")
            speech, due = speech[FRAME_BYTES:], due + 0.02
            await asyncio.sleep(due - time.monotonic())

    def play(self, pcm):
        self._received_ms += len(pcm) / BYTES_PER_MS
        self._ends_at = max(self._ends_at, time.monotonic()) + len(pcm) / BYTES_PER_MS / 1000

    @property
    def unplayed_ms(self):
        return max(self._ends_at - time.monotonic(), 0) * 1000

    def stop_playing(self):
        """Return how many milliseconds had been played, or None if the loudspeaker was silent."""
        if not self.unplayed_ms:
            return None
        played_ms, self._ends_at = int(self._received_ms - self.unplayed_ms), 0.0
        print("(interrupted)", flush=True)
        return played_ms

    def get_weather(self, city):
        print(f"Tool: get_weather({city!r})", flush=True)
        self._forecast_given = True
        return "Sunny, 21 degrees."

    def said(self, text):
        print("You:", text, flush=True)

    def heard(self, text):
        print("Assistant:", text, flush=True)
        if self._forecast_given and text:
            self.satisfied.set()
