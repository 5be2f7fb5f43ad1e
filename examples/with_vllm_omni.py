"""vllm-omni's `DuplexClient`, in auto mode. It resumes by itself when the gateway dies."""

import asyncio
import contextlib
import importlib.util
import json
import sys

from caller import RATE, WEATHER, Caller

# The package's own `__init__` loads torch, which its client does not need. This leaves it unrun.
sys.modules["vllm_omni"] = importlib.util.module_from_spec(importlib.util.find_spec("vllm_omni"))
from vllm_omni.clients.duplex import AudioFormat, DuplexClient, DuplexConnectionError, SessionConfig  # noqa: E402


async def main():
    caller, response_id = Caller(), None

    async def speak():
        async for frame in caller.microphone():
            with contextlib.suppress(DuplexConnectionError):  # It does not queue what is sent while it reconnects.
                await client.append_audio(frame)

    config = SessionConfig(
        input_audio=AudioFormat("pcm16", RATE),
        overlap_policy="barge_in_on_speech",
        extra_body={"realtime_tools": [WEATHER]},
    )
    async with DuplexClient(caller.url, model="any", config=config) as client:
        speaking = asyncio.create_task(speak())
        async for event in client:
            match event.type:
                case "response.output_audio.delta":
                    response_id = event.response_id
                    caller.play(event.audio or b"")
                case "input_audio_buffer.speech_started" if (played_ms := caller.stop_playing()) is not None:
                    await client.ack_playback(played_ms, response_id=response_id)
                case "response.function_call_arguments.done":
                    output = caller.get_weather(**json.loads(event.raw["arguments"]))
                    item = {"type": "function_call_output", "call_id": event.raw["call_id"], "output": output}
                    await client.send({"type": "conversation.item.create", "item": item})
                    await client.send({"type": "response.create"})
                case "conversation.item.input_audio_transcription.completed":
                    caller.said(event.text)
                case "response.output_audio_transcript.done":
                    caller.heard(event.text)
                case "error":
                    print("Error:", event.message)
            if caller.satisfied.is_set():
                break
        speaking.cancel()


asyncio.run(main())
