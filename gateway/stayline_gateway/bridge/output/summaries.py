"""Describes a session to a client that has resumed or has lost events."""

from dataclasses import dataclass

import msgspec

from stayline.dialects.base import Encoder
from stayline.domain.config import Config
from stayline.domain.items import unpack_items
from stayline.domain.rights.locking import is_private, masked
from stayline.domain.validation import Json
from stayline.store.calls.attachment import Attachment
from stayline.store.calls.log import Description, OutputLog
from stayline_gateway.bridge.output import lost_tail


@dataclass(frozen=True)
class Summaries:
    """Makes the fields that describe a session in `session.resumed` or `session.updated`."""

    log: OutputLog
    encoder: Encoder
    # The caller's. A sideband has none here: it is shown everything, and its log is not repaired.
    attachment: Attachment | None

    async def since(self, cursor: int) -> tuple[Json, int]:
        """For a client that has the output up to `cursor`. Also return the cursor to go on from, past any loss."""
        description = await self.log.describe(with_items=False)
        if self.attachment:
            await lost_tail.repair(self.attachment, self.log, self.encoder, cursor, description)
        if not description.state.locate(cursor)[1]:
            return self._fields(description), cursor
        description = await self.log.describe(with_items=True)
        cursor, loss = description.state.locate(cursor)
        return self._fields(description, gap={"reason": loss, "lost": "output", "last_seq": cursor}), cursor

    async def after_lost_input(self) -> Json:
        return self._fields(await self.log.describe(with_items=True), gap={"reason": "store_failover", "lost": "input"})

    def _fields(self, description: Description, gap: Json | None = None) -> Json:
        """After a gap, the whole conversation stands in for the events that were lost."""
        config, items = msgspec.json.decode(description.config, type=Config), unpack_items(description.items)
        if config.locked and self.attachment:
            config, items = masked(config), [item for item in items if not is_private(item)]
        fields: Json = {"session": self.encoder.session(config, description.state.epoch)}
        return fields | {"gap": gap, "conversation": self.encoder.items(items)} if gap else fields
