"""What the archive uses of an object store, in virtual time. A write lands though its writer has died."""

import asyncio
import time
from types import SimpleNamespace

from tests.simulation.clock import later


class Bucket:
    def __init__(self, chance):
        self._chance, self._down_until, self.objects = chance, 0.0, {}

    def fail_for(self, seconds):
        self._down_until = time.monotonic() + seconds

    async def _request(self, effect=None):
        seconds = self._chance.uniform(0.01, 0.5)
        if effect and time.monotonic() >= self._down_until:
            later(seconds / 2, effect)
        was_down = time.monotonic() < self._down_until
        await asyncio.sleep(seconds)
        if was_down or time.monotonic() < self._down_until:
            raise ConnectionResetError("the bucket is down")

    async def put_async(self, path, data, **_):
        whole = data if isinstance(data, bytes) else b"".join([piece async for piece in data])
        await self._request(lambda: self.objects.update({path: whole}))

    async def delete_async(self, path):
        await self._request(lambda: self.objects.pop(path, None))

    async def _get(self, path):
        await self._request()
        if path not in self.objects:
            raise FileNotFoundError(path)
        return self.objects[path]

    async def get_async(self, path):
        data = await self._get(path)
        return SimpleNamespace(bytes_async=lambda: asyncio.sleep(0, data))

    async def head_async(self, path):
        return {"size": len(await self._get(path))}

    def list(self, folder):
        async def collect_async():
            await self._request()
            return [{"path": path} for path in self.objects if path.startswith(f"{folder}/")]

        return SimpleNamespace(collect_async=collect_async)
