"""The `openai` SDK. Through its `on_reconnecting` hook, the call goes on when the gateway dies."""

import asyncio
import base64
import json

from openai import AsyncOpenAI

from caller import WEATHER, Caller


async def main():
    caller, cursor, item_id = Caller(), {"last_seq": 0}, None

    async def speak():
        async for frame in caller.microphone():
            await call.input_audio_buffer.append(audio=base64.b64encode(frame).decode())

    async with (
        AsyncOpenAI(websocket_base_url=f"{caller.url}/v1", api_key="any") as client,
        client.realtime.connect(model="gpt-realtime", on_reconnecting=lambda _: {"extra_query": cursor}) as call,
    ):
        await call.session.update(session={"type": "realtime", "tools": [WEATHER]})
        speaking = asyncio.create_task(speak())
        async for event in call:
            cursor["last_seq"] = getattr(event, "server_event_seq", cursor["last_seq"])
            match event.type:
                case "session.created":
                    cursor["resume_token"] = event.resume_token
                case "response.output_audio.delta":
                    item_id = event.item_id
                    caller.play(base64.b64decode(event.delta))
                case "input_audio_buffer.speech_started" if (played_ms := caller.stop_playing()) is not None:
                    await call.conversation.item.truncate(item_id=item_id, content_index=0, audio_end_ms=played_ms)
                case "response.function_call_arguments.done":
                    output = caller.get_weather(**json.loads(event.arguments))
                    item = {"type": "function_call_output", "call_id": event.call_id, "output": output}
                    await call.conversation.item.create(item=item)
                    await call.response.create()
                case "conversation.item.input_audio_transcription.completed":
                    caller.said(event.transcript)
                case "response.output_audio_transcript.done":
                    caller.heard(event.transcript)
                case "error":
                    print("Error:", event.error.message)
            if caller.satisfied.is_set():
                break
        speaking.cancel()


asyncio.run(main())
