"""The `openai` SDK on the Live API. Through its `on_reconnecting` hook, the call goes on when the gateway dies."""

import asyncio
import base64
import json

from openai import AsyncOpenAI

from caller import WEATHER
from live_caller import GREETING, LiveCaller


async def main():
    caller, cursor, words, calls = LiveCaller(), {"last_seq": 0}, "", []

    async def speak():
        async for frame in caller.microphone():
            await call.session.input_audio.append(audio=base64.b64encode(frame).decode())

    async def answer_calls():
        while calls:
            made = calls.pop()
            output = caller.get_weather(**json.loads(made["arguments"]))
            await call.response.item.create(
                item={"type": "function_call_output", "call_id": made["call_id"], "output": output}
            )
        await call.response.create()

    async with (
        AsyncOpenAI(websocket_base_url=f"{caller.url}/v1", api_key="any") as client,
        client.live.connect(on_reconnecting=lambda _: {"extra_query": cursor}) as call,
    ):
        backend = {"type": "responses", "responses": {"model": "gpt-5.6-luna", "tools": [WEATHER]}}
        await call.session.start(session={"model": "gpt-live-1", "delegation": backend})
        await call.session.commentary.append(content=GREETING, delegation_id=None)
        speaking = asyncio.create_task(speak())
        async for event in call:
            cursor["last_seq"] = getattr(event, "server_event_seq", cursor["last_seq"])
            match event.type:
                case "session.started":
                    cursor["resume_token"] = event.resume_token
                case "session.output_audio.delta":
                    caller.play(base64.b64decode(event.delta))
                case "session.input_transcript.delta":
                    caller.said(event.delta.strip())
                case "session.output_transcript.delta" if (words := words + event.delta).endswith((".", "?", "!")):
                    caller.heard(words.strip())
                    words = ""
                case "response.event" if (nested := event.event)["type"] == "response.output_item.done":
                    calls += [nested["item"]] if nested["item"]["type"] == "function_call" else []
                case "response.event" if nested["type"] == "response.completed" and calls:
                    await answer_calls()
                case "error":
                    print("Error:", event.error.message)
            if caller.satisfied.is_set():
                break
        speaking.cancel()
        await call.session.close()


asyncio.run(main())
