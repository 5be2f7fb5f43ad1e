"""The fields with which a gateway tells one socket where its session stands, and what it has lost."""

from dataclasses import dataclass

import msgspec

from stayline.dialects.base import Encoder
from stayline.domain.config import Config
from stayline.domain.items import unpack_items
from stayline.domain.validation import Json
from stayline.store.calls.log import Description, OutputLog


@dataclass(frozen=True)
class SessionSummary:
    log: OutputLog
    encoder: Encoder

    async def at(self, cursor: int) -> tuple[Json, int]:
        """Describe the session to a client that has seen `cursor`. Also return the number to go on after."""
        described = await self.log.describe(with_items=False)
        if not described.state.locate(cursor)[1]:
            return self._session(described), cursor
        described = await self.log.describe(with_items=True)
        cursor, loss = described.state.locate(cursor)
        return self._gap(described, {"reason": loss, "lost": "output", "last_seq": cursor}), cursor

    async def after_lost_input(self) -> Json:
        described = await self.log.describe(with_items=True)
        return self._gap(described, {"reason": "store_failover", "lost": "input"})

    def _session(self, described: Description) -> Json:
        config = msgspec.json.decode(described.config, type=Config)
        return {"session": self.encoder.session(config, described.state.epoch)}

    def _gap(self, described: Description, gap: Json) -> Json:
        conversation = self.encoder.items(unpack_items(described.items))
        return self._session(described) | {"gap": gap, "conversation": conversation}
