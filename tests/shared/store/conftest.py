import asyncio

import pytest

from stayline.store.redis.shards import open_store


@pytest.fixture
def redis(deployment):
    return deployment.start_redis("--appendonly", "yes")


@pytest.fixture
async def shard(redis):
    before = asyncio.all_tasks()
    async with open_store(redis.url) as store:
        yield store.shards[0]
    assert asyncio.all_tasks() - before <= {asyncio.current_task()}
