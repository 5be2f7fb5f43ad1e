"""Describes a session to a client that has resumed or has lost events. Both functions return fields for an event."""

import msgspec

from stayline.dialects.base import Encoder
from stayline.domain.config import Config
from stayline.domain.items import unpack_items
from stayline.domain.validation import Json
from stayline.store.calls.attachment import Attachment
from stayline.store.calls.log import Description, OutputLog
from stayline_gateway.bridge import lost_tail


async def summary_since(attachment: Attachment, log: OutputLog, encoder: Encoder, cursor: int) -> tuple[Json, int]:
    """For a client that has the output up to `cursor`. Also return the cursor to go on from, past any loss."""
    description = await log.describe(with_items=False)
    await lost_tail.repair(attachment, log, encoder, cursor, description)
    if not description.state.locate(cursor)[1]:
        return _fields(description, encoder), cursor
    description = await log.describe(with_items=True)
    cursor, loss = description.state.locate(cursor)
    return _fields(description, encoder, gap={"reason": loss, "lost": "output", "last_seq": cursor}), cursor


async def summary_after_lost_input(log: OutputLog, encoder: Encoder) -> Json:
    return _fields(await log.describe(with_items=True), encoder, gap={"reason": "store_failover", "lost": "input"})


def _fields(description: Description, encoder: Encoder, gap: Json | None = None) -> Json:
    """After a gap, the whole conversation stands in for the events that were lost."""
    config = msgspec.json.decode(description.config, type=Config)
    fields: Json = {"session": encoder.session(config, description.state.epoch)}
    return fields | {"gap": gap, "conversation": encoder.items(unpack_items(description.items))} if gap else fields
