"""LiveKit's own OpenAI plugin, with a camera that turns from red to blue. It prints the answer to a spoken turn."""

import asyncio
import os
import sys

import aiohttp
from livekit import rtc
from livekit.plugins.openai.realtime import RealtimeModel


async def main():
    async with aiohttp.ClientSession() as http:
        model = RealtimeModel(base_url=sys.argv[1].replace("ws", "http", 1), api_key="any", http_session=http)
        session, generations = model.session(), asyncio.Queue()
        session.on("error", lambda event: print("Error:", event.error))
        session.on("generation_created", generations.put_nowait)
        for colour in [b"\xff\0\0\xff"] * 5 + [b"\0\0\xff\xff"]:
            await asyncio.sleep(1)  # The pace of LiveKit's video sampler.
            session.push_video(rtc.VideoFrame(320, 240, rtc.VideoBufferType.RGBA, colour * 320 * 240))
        session.push_audio(rtc.AudioFrame(os.urandom(24_000) + bytes(480_000), 24_000, 1, 252_000))
        message = await anext((await generations.get()).message_stream)
        print("".join([text async for text in message.text_stream]))
        await session.aclose()


asyncio.run(main())
