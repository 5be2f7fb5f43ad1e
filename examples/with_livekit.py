"""A LiveKit agent on the OpenAI realtime plugin. The caller takes the place of a room."""

import asyncio

import aiohttp
from livekit.agents import Agent, AgentSession, function_tool
from livekit.plugins.openai.realtime import RealtimeModel

from caller import Caller
from livekit_devices import Loudspeaker, Microphone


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
