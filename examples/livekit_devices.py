"""The caller's microphone and loudspeaker, as a LiveKit session's input and output."""

import asyncio
import time

from livekit import rtc
from livekit.agents.voice import io

from caller import RATE


class Microphone(io.AudioInput):
    def __init__(self, caller):
        super().__init__(label="caller")
        self._frames = caller.microphone()

    async def __anext__(self):
        pcm = await anext(self._frames)
        return rtc.AudioFrame(pcm, RATE, num_channels=1, samples_per_channel=len(pcm) // 2)


class Loudspeaker(io.AudioOutput):
    def __init__(self, caller):
        super().__init__(label="caller", capabilities=io.AudioOutputCapabilities(pause=False), sample_rate=RATE)
        self._caller, self._duration_s, self._timer = caller, 0.0, None

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if not self._duration_s:
            self.on_playback_started(created_at=time.time())
        self._duration_s += frame.duration
        self._caller.play(bytes(frame.data))

    def flush(self):
        super().flush()
        if self._duration_s and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(self._caller.unplayed_ms / 1000, self._finish, False)

    def clear_buffer(self):
        if self._duration_s:
            self._finish(True)

    def _finish(self, interrupted):
        position_s = self._duration_s - self._caller.unplayed_ms / 1000
        if interrupted:
            self._caller.stop_playing()
        if self._timer:
            self._timer.cancel()
        self._duration_s, self._timer = 0.0, None
        self.on_playback_finished(playback_position=position_s, interrupted=interrupted)
