"""What all calls on one gateway share."""

from dataclasses import dataclass, field

from stayline.store.calls.records import RecordPlan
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
    gatherer: Gatherer = field(default_factory=Gatherer)
    # What is kept of each new call, apart from its metadata.
    record_plan: RecordPlan | None = None
