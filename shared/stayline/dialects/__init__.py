"""Wire protocols, as codecs around `stayline.commands` and `stayline.events`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from stayline.commands import Command
from stayline.config import Config
from stayline.dialects import realtime_decode, realtime_encode
from stayline.events import Event
from stayline.items import Item

Json = dict[str, Any]


@dataclass(frozen=True)
class Dialect:
    name: str
    # A client event as a command, or `Refusal`. Gateways call this.
    decode: Callable[[Json], Command]
    # An event of the session with the given id, as wire events that still lack their ids and numbers.
    encode: Callable[[Event, str], list[Json]]
    # The epoch after which an event is no longer worth sending, if there is one.
    stale_after: Callable[[Event], int | None]
    describe_session: Callable[[Config, str], Json]
    describe_items: Callable[[Sequence[Item]], list[Json]]


REALTIME = Dialect(
    name="realtime",
    decode=realtime_decode.decode,
    encode=realtime_encode.encode,
    stale_after=realtime_encode.stale_after,
    describe_session=realtime_encode.describe_session,
    describe_items=realtime_encode.describe_items,
)

DIALECTS = {dialect.name: dialect for dialect in [REALTIME]}
