"""What all sockets of one gateway share."""

import asyncio
from dataclasses import dataclass, field

from stayline.store.redis.shards import Store
from stayline_gateway.auth.access import Access
from stayline_gateway.auth.rates import InputRates


@dataclass(frozen=True)
class GatewayContext:
    store: Store
    access: Access
    name: str
    rates: InputRates
    sessions_per_key: int
    draining: asyncio.Event = field(default_factory=asyncio.Event)
