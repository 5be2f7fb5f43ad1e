"""Opens a call with its greeting.

A response keeps the audio format with which it began, and a client on a socket sets its format in its first event. So
the greeting waits for that event, though only briefly, and goes before whatever else the client asks for. On an
outbound call it waits for a person.
"""

from msgspec.structs import replace

from stayline.domain import commands, events
from stayline.domain.errors import Refusal
from stayline.domain.names import check_verbatim
from stayline.domain.response_config import Origin, ResponseConfig
from stayline_worker.session.input.stream import EngineStream
from stayline_worker.session.output import utterances
from stayline_worker.session.output.responses import Responses
from stayline_worker.session.state import call_language
from stayline_worker.session.state.data import SessionData

_FIRST_EVENT_WAIT_MS, _HELD_WAIT_MS = 300, 30_000
_BEFORE_GREETING = (commands.UpdateSession, commands.Presence, commands.Join, commands.Invalid, commands.Heartbeat)


class Greeter:
    def __init__(self, data: SessionData, responses: Responses, stream: EngineStream) -> None:
        self._data, self._responses, self._stream = data, responses, stream

    def begin(self) -> None:
        data = self._data
        if data.config.greeting and data.config.kind == "realtime":
            data.state.greeting_due_ms = data.now_ms + (_HELD_WAIT_MS if self._is_held else _FIRST_EVENT_WAIT_MS)
            if data.config.phone and not self._is_held:
                self.greet()

    def note_command(self, command: commands.Command) -> None:
        """Call it before the command is carried out."""
        if self._data.state.greeting_due_ms and not (self._is_held or isinstance(command, _BEFORE_GREETING)):
            self.greet()

    @property
    def _is_held(self) -> bool:
        return bool(self._data.config.greeting and self._data.config.greeting.is_held)

    def deadline_ms(self) -> int | None:
        return self._data.state.greeting_due_ms or None

    def advance(self) -> None:
        if 0 < self._data.state.greeting_due_ms <= self._data.now_ms:
            self.greet()

    @property
    def is_greeting(self) -> bool:
        response = self._data.state.response
        if response is None or response.streamed:
            return False
        return self._data.documents.responses[response.id].origin is Origin.GREETING

    def greet(self) -> None:
        data = self._data
        is_due, data.state.greeting_due_ms = data.state.greeting_due_ms, 0
        if is_due and data.config.greeting and not data.state.closed:
            self._say(*call_language.greeting(data))

    def greet_callee(self) -> bool:
        """A person has answered an outbound call. Return whether there is a greeting for them."""
        data, phone = self._data, self._data.config.phone
        if phone and phone.outbound_greeting:
            self._say(phone.outbound_greeting, call_language.first(data) or "")
        elif data.config.greeting:
            self._say(*call_language.greeting(data))
        return bool(data.config.greeting or (phone and phone.outbound_greeting))

    def _say(self, words: str, language: str) -> None:
        data, config = self._data, self._data.config
        if not config.streaming or (words and config.capabilities.speaks_verbatim):
            self._responses.start(replace(utterances.greeting_settings(data, words), language=language))
            return
        try:
            if words:
                check_verbatim(config, "greeting")
            self._stream.open_response(ResponseConfig(config, Origin.GREETING))
        except Refusal as refusal:
            data.emit(events.Error(refusal.problem))
