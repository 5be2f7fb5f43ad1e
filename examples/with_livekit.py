"""A LiveKit agent on the OpenAI realtime plugin. The caller takes the place of a room."""

import asyncio
import time

import aiohttp
from livekit import rtc
from livekit.agents import Agent, AgentSession, function_tool
from livekit.agents.voice import io
from livekit.plugins.openai.realtime import RealtimeModel

from caller import RATE, Caller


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


async def main():
    caller = Caller()

    @function_tool
    async def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        return caller.get_weather(city)

    def show(event):
        if event.item.type == "message":
            (caller.said if event.item.role == "user" else caller.heard)(event.item.text_content)

    async with aiohttp.ClientSession() as http:
        model = RealtimeModel(base_url=f"{caller.url}/v1", api_key="any", http_session=http)
        session = AgentSession(
            llm=model, vad=None, turn_handling={"turn_detection": "realtime_llm"}, aec_warmup_duration=None
        )
        session.input.audio, session.output.audio = Microphone(caller), Loudspeaker(caller)
        session.on("conversation_item_added", show)
        session.on("error", lambda event: print("Error:", event.error))
        await session.start(Agent(instructions="", tools=[get_weather]), record=False)
        await caller.satisfied.wait()
        await session.aclose()


asyncio.run(main())
