"""What a phone call's session asks of its carrier, between two streams.

The session has at most one action at a time, as its document `carrier_action`. A gateway ends the stream, has the
carrier take the action, and answers with `commands.CarrierActionEnded`. Numbers count from 1 in each call.
"""

from typing import Literal

from msgspec import Struct

from stayline.domain.limits import TRANSFER_RING_S

# "done" means that the keys were pressed, or that the caller has been joined with the transfer's target.
ActionOutcome = Literal["done", "busy", "no_answer", "failed"]


class SendKeys(Struct, frozen=True, tag=True):
    number: int
    # Of 0-9, * and #.
    keys: str


class Briefing(Struct, frozen=True):
    """What the target of a warm transfer is told before they are joined with the caller."""

    text: str
    voice: str
    # The target must press 1 to take the call, so that their voicemail cannot. `text` asks for that.
    needs_key: bool = False


class TransferCall(Struct, frozen=True, tag=True):
    number: int
    uri: str
    # None for a cold transfer.
    briefing: Briefing | None = None
    ring_s: int = TRANSFER_RING_S


CarrierAction = SendKeys | TransferCall
