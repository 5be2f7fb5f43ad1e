"""What all calls on one gateway share."""

from dataclasses import dataclass, field

from stayline.store.gathering import Gatherer
from stayline.store.redis.keys import FORMAT
from stayline.store.redis.shards import Store
from stayline_gateway.auth.access import Access
from stayline_gateway.auth.rates import InputRates
from stayline_gateway.drain import Drain


@dataclass(frozen=True)
class GatewayContext:
    store: Store
    access: Access
    name: str
    rates: InputRates
    max_calls_per_key: int
    drain: Drain
    # The newest stored format that a new call may get.
    max_format: int = FORMAT
    # Audio may wait a millisecond for each call on the gateway, up to three of a client's usual frames.
    gatherer: Gatherer = field(default_factory=lambda: Gatherer(per_call_s=0.001, max_s=0.06))
