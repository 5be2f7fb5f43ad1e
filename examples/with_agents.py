"""The OpenAI Agents SDK. It runs the tool and truncates an interrupted answer by itself."""

import asyncio

from agents import function_tool, set_tracing_disabled
from agents.realtime import RealtimeAgent, RealtimeRunner

from caller import Caller


async def main():
    caller = Caller()
    set_tracing_disabled(True)  # Or it would send the conversation to OpenAI.

    @function_tool
    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        return caller.get_weather(city)

    async def speak():
        async for frame in caller.microphone():
            await session.send_audio(frame)

    runner = RealtimeRunner(RealtimeAgent(name="Assistant", tools=[get_weather]), config={"tracing_disabled": True})
    async with await runner.run(model_config={"url": f"{caller.url}/v1/realtime", "api_key": "any"}) as session:
        speaking, words = asyncio.create_task(speak()), ""
        async for event in session:
            match event.type:
                case "audio":
                    caller.play(event.audio.data)
                case "audio_interrupted":
                    caller.stop_playing()
                case "raw_model_event" if event.data.type == "input_audio_transcription_completed":
                    caller.said(event.data.transcript)
                case "raw_model_event" if event.data.type == "transcript_delta":
                    words += event.data.delta
                case "audio_end":
                    caller.heard(words)
                    words = ""
                case "error":
                    print("Error:", event.error)
            if caller.satisfied.is_set():
                break
        speaking.cancel()


asyncio.run(main())
