"""An asyncio client for which a call is one unbroken stream of events, whatever happens to the sockets.

async with connect("ws://127.0.0.1:8000") as call:
    await call.send_audio(pcm)
    async for event in call:
        print(event["type"])
"""

from stayline.client._call import Call, connect
from stayline.domain.errors import CallError

__all__ = ["Call", "CallError", "connect"]
