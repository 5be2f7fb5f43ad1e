"""What every new call goes through: it is given a model, and waits for a worker of that model to take it."""

import asyncio

from stayline.domain.config import ConfigPatch
from stayline.domain.errors import CallError, Problem
from stayline.domain.limits import ADMISSION_WAIT_S
from stayline.store.calls.log import LogEntry, OutputLog
from stayline.store.redis.shards import Shard
from stayline_gateway.bridge.context import GatewayContext
from stayline_gateway.models import choose_model


def exhausted(message: str) -> CallError:
    return CallError(Problem("resource_exhausted", message, "rate_limit_error"))


async def model_for(context: GatewayContext, shard: Shard, settings: ConfigPatch) -> str:
    asked = settings.requested_model or ""
    return await choose_model(shard, asked, await shard.models(), context.default_model, "resource_exhausted")


async def first_entry(log: OutputLog) -> LogEntry:
    """Wait for a worker to write `session.created`, as entry 0, or the error with which its engine refuses the call."""
    arrivals: asyncio.Queue[list[LogEntry]] = asyncio.Queue()
    tail = log.follow(-1, arrivals.put_nowait)
    try:
        return (await asyncio.wait_for(arrivals.get(), ADMISSION_WAIT_S))[0]
    except TimeoutError:
        raise exhausted("Every worker is busy: try again shortly.") from None
    finally:
        tail.stop()
