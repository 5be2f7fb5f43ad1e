"""Tests wait on conditions. The limit is only there to turn a hang into a failure."""

import asyncio
import inspect
import time

PATIENCE_S = 30


async def eventually(condition, what="the condition", patience_s=PATIENCE_S):
    deadline = time.monotonic() + patience_s
    while True:
        result = condition()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        assert time.monotonic() < deadline, f"waited {patience_s} s for {what}"
        await asyncio.sleep(0.02)


def until(condition, what="the condition", patience_s=PATIENCE_S):
    deadline = time.monotonic() + patience_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {patience_s} s for {what}"
        time.sleep(0.02)
    return result
