"""What is fixed about a response when it begins: its settings, and what it was started for."""

import enum
from typing import Any

from msgspec import Struct

from stayline.domain.config import Config
from stayline.domain.items import Item, Reference


class Origin(enum.StrEnum):
    """What a response was started for."""

    # A `response.create`.
    CLIENT = "client"
    SIDEBAND = "sideband"
    # The end of a turn, the end of a turn that interrupted the assistant, and the idle timeout.
    TURN = "turn"
    INTERRUPTION = "interruption"
    SILENCE = "silence"
    # Words that the last response or delegation still owes the caller, such as a goodbye or a read-back.
    FOLLOW_UP = "follow_up"
    # A read-back that has had no answer.
    REMINDER = "reminder"
    HOLDING_PHRASE = "holding_phrase"
    APOLOGY = "apology"
    # "Are you still there?", on a silent phone line.
    PRESENCE_CHECK = "presence_check"
    GREETING = "greeting"
    # The model's answer to a tool that the worker has run, and what an agent does in its place if the tool has failed.
    TOOL_RESULT = "tool_result"
    FALLBACK = "fallback"
    # On an outbound call: the message for a voicemail, and the answer to a menu.
    VOICEMAIL = "voicemail"
    MENU = "menu"
    # The request to key in a secret parameter.
    KEYPAD_PROMPT = "keypad_prompt"
    # The application's commentary, a delegate's answer, and a delegate's function calls for the client.
    COMMENTARY = "commentary"
    DELEGATE_RESULT = "result"
    DELEGATE_CALLS = "calls"

    @property
    def is_automatic(self) -> bool:
        """Whether the model answers the caller, with no client having asked for that."""
        return self in (Origin.TURN, Origin.INTERRUPTION, Origin.SILENCE, Origin.TOOL_RESULT)

    @property
    def follows_silence(self) -> bool:
        return self in (Origin.SILENCE, Origin.REMINDER, Origin.PRESENCE_CHECK)

    @property
    def is_filler(self) -> bool:
        """A filler only bridges a wait. The model is not shown it, and it gives way to any other response."""
        return self in (Origin.HOLDING_PHRASE, Origin.APOLOGY, Origin.PRESENCE_CHECK, Origin.KEYPAD_PROMPT)

    @property
    def is_relayed(self) -> bool:
        """Whether the response passes on what a delegate or the application has given, and so delegates nothing."""
        return self in (Origin.COMMENTARY, Origin.DELEGATE_RESULT, Origin.DELEGATE_CALLS)


class Confirmation(Struct, frozen=True):
    """Marks a response as being about the pending tool call. Each field has that call's name and arguments."""

    read_back: dict[str, Any] | None = None
    unconfirmed: dict[str, Any] | None = None


class ResponseConfig(Struct, frozen=True):
    # The session's settings as they were when the response began, with the response's overrides.
    config: Config
    origin: Origin = Origin.CLIENT
    metadata: dict[str, str] | None = None
    # Whether the output stays out of the conversation. Such a response runs beside any other.
    out_of_band: bool = False
    # What the model sees in place of the conversation.
    context: tuple[Item | Reference, ...] | None = None
    # The very words to say, in place of a model's.
    verbatim: str = ""
    # Whether the caller's speech can stop the response. The client's own cancel always can.
    interruptible: bool = True
    confirmation: Confirmation | None = None
    # The code of the language that it is in. A response that is begun without one gets the call's.
    language: str = ""

    @property
    def answers_conversation(self) -> bool:
        """False if the response has exact words, news to pass on, or a context of its own."""
        return not (self.verbatim or self.origin.is_relayed or self.context is not None)
