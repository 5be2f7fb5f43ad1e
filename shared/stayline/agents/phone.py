"""What a call has besides a session's settings, as an agent's file, the phone file and `/accept` all spell it."""

import re
from typing import Annotated

from msgspec import Meta, Struct

from stayline.domain.agents import Greeting
from stayline.domain.config import Phone, Transfer
from stayline.domain.errors import Refusal
from stayline.domain.limits import MAX_BRIEFING_CHARS, MAX_TRANSFER_RING_S, MAX_TRANSFERS, TRANSFER_RING_S
from stayline.domain.validation import Id, Name, Speech, shorten
from stayline.values.phone_numbers import without_punctuation

# A URI goes into TwiML, a dial plan and a SIP header, so it may have nothing that is special to any of them.
_URI = re.compile(r"tel:\+?[0-9]{1,20}|sips?:[\w+.~%@:;=-]{1,250}", re.ASCII)


class TransferTarget(Struct, frozen=True, forbid_unknown_fields=True):
    to: Id | int
    description: Name = ""
    # Either of the next two makes it warm too.
    warm: bool | None = None
    briefing: str = ""
    press_to_accept: bool = False
    ring_timeout_s: int = TRANSFER_RING_S


class GreetingFields(Struct, frozen=True, forbid_unknown_fields=True):
    say: Speech | None = None
    interruptible: bool | None = None


class PhoneOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """None leaves each as it was. All but the greeting hold only on a phone call."""

    # Exact words, or true for the model's own.
    greeting: GreetingFields | Speech | bool | None = None
    keypad: bool | None = None
    hang_up: bool | None = None
    transfers: Annotated[dict[Id, TransferTarget | Id | int], Meta(max_length=MAX_TRANSFERS)] | None = None
    outbound_greeting: Speech | None = None
    voicemail: Speech | bool | None = None

    def greeting_setting(self) -> Greeting | None:
        if isinstance(given := self.greeting, GreetingFields):
            return Greeting(given.say or "", given.interruptible)
        return Greeting(given if isinstance(given, str) else "") if given else None

    def phone_setting(self) -> Phone:
        """Raise `Refusal` for a transfer's target that is not valid."""
        transfers = tuple(_transfer(*each) for each in (self.transfers or {}).items())
        voicemail = True if self.voicemail is None else self.voicemail
        return Phone(bool(self.keypad), bool(self.hang_up), transfers, self.outbound_greeting or "", voicemail)


def transfer_uri(text: str, param: str) -> str:
    """A bare number stands for its `tel:` URI."""
    scheme, colon, rest = text.strip().partition(":")
    scheme, rest = (scheme.lower(), rest) if colon else ("tel", scheme)
    uri = f"{scheme}:{without_punctuation(rest) if scheme == 'tel' else rest}"
    if not _URI.fullmatch(uri):
        message = f"'{shorten(text)}' is no target: one looks like 'tel:+14155550123' or 'sip:desk@example.com'."
        raise Refusal("invalid_value", message, param)
    return uri


def _transfer(name: str, target: TransferTarget | str | int) -> Transfer:
    target = target if isinstance(target, TransferTarget) else TransferTarget(target)
    at, briefing = f"transfers.{name}", target.briefing.strip()
    is_warm = bool(target.warm or briefing or target.press_to_accept)
    if is_warm and target.warm is False:
        raise Refusal("invalid_value", "'briefing' and 'press_to_accept' are only for a warm transfer.", f"{at}.warm")
    if len(briefing) > MAX_BRIEFING_CHARS:
        raise Refusal("invalid_value", f"A 'briefing' may have {MAX_BRIEFING_CHARS} characters.", f"{at}.briefing")
    if not 1 <= target.ring_timeout_s <= MAX_TRANSFER_RING_S:
        raise Refusal("invalid_value", f"'ring_timeout_s' is from 1 to {MAX_TRANSFER_RING_S}.", f"{at}.ring_timeout_s")
    uri = transfer_uri(str(target.to), at)
    return Transfer(name, uri, target.description, is_warm, briefing, target.press_to_accept, target.ring_timeout_s)
