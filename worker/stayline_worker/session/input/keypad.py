"""The caller's keys. Each is an event, and those pressed in a row are also one message.

On a phone call they become a message only if the agent `hears_keys`, or while a read-back awaits its answer.

On a call that has a secret parameter they come encrypted, and stay hidden, since a caller may key in a secret before it
is asked for. They are then no event, and the model is told only that some were pressed, unless they answer a read-back.
"""

from stayline.audio import SAMPLES_PER_MS
from stayline.domain import commands, events
from stayline.domain.limits import MAX_KEYS
from stayline_worker.session.input import notes
from stayline_worker.session.input.gaps import InputGaps
from stayline_worker.session.output import heard
from stayline_worker.session.output.responses import Responses
from stayline_worker.session.output.tools import confirming, runs, secret_entry
from stayline_worker.session.state.data import SessionData

# Time enough to look for the next digit on a card.
_PAUSE_MS = 2000
# A secret is given longer, since a wrong one may use up a try. One that has all its digits waits only for a slip.
_SECRET_PAUSE_MS, _FULL_SECRET_PAUSE_MS = 5000, 1000
_HIDDEN = "•"


class Keypad:
    def __init__(self, data: SessionData, responses: Responses, gaps: InputGaps) -> None:
        self._data, self._responses, self._gaps = data, responses, gaps

    def press(self, command: commands.PressKey) -> None:
        data, state, phone = self._data, self._data.state, self._data.config.phone
        is_hidden, secret = bool(command.encrypted), runs.awaited_secret(data)
        key = data.rules.decrypt(command.encrypted) if is_hidden else command.key
        if not is_hidden:
            data.emit(events.KeyPressed(key, command.received_at))
        is_wanted = not phone or phone.hears_keys or confirming.awaits_answer(data)
        # The hash key may come just after a secret has ended by its length.
        is_stray = is_hidden and (key == "#" or data.documents.next_run is not None)
        if not (secret or state.keys or (is_wanted and not is_stray)):
            return
        if not heard.is_uninterruptible(data):
            self._responses.interrupt("turn_detected")
        if is_hidden and key != "#":
            state.hidden_keys.append(command.encrypted)
        state.keys += _HIDDEN if is_hidden else key
        state.keys_due_ms = data.now_ms + self._pause_ms()
        state.keys_due_at = data.input_buffer.end + self._pause_ms() * SAMPLES_PER_MS
        if key == "#" or len(state.keys) >= MAX_KEYS:
            self._end_entry()

    def _pause_ms(self) -> int:
        if (secret := runs.awaited_secret(self._data)) is None:
            return _PAUSE_MS
        digits = "".join(map(self._data.rules.decrypt, self._data.state.hidden_keys)).rpartition("*")[2]
        return _FULL_SECRET_PAUSE_MS if len(digits) >= secret.max_digits else _SECRET_PAUSE_MS

    def deadline_ms(self) -> int | None:
        return self._data.state.keys_due_ms or None

    def note_audio(self) -> None:
        """The pause is timed as a turn's is, so that an outage in the middle of a number does not cut it in two."""
        if self._data.state.keys and self._data.input_buffer.end >= self._data.state.keys_due_at:
            self._end_entry()

    def receive_quiet(self) -> None:
        if 0 < self._data.state.keys_due_ms <= self._data.now_ms:
            self._end_entry()

    def receive_stall(self) -> None:
        if self._data.state.keys:
            self._data.state.keys_due_ms = self._data.now_ms + self._pause_ms()

    def _end_entry(self) -> None:
        data, state = self._data, self._data.state
        keys, hidden, is_broken = state.keys, state.hidden_keys, self._gaps.take_broken_keys()
        state.keys, state.hidden_keys, state.keys_due_ms = "", [], 0
        if state.closed:
            return
        if secret := runs.awaited_secret(data):
            secret_entry.receive(data, secret, hidden, is_broken=is_broken)
            self._responses.advance()
            return
        if hidden:
            keys = "".join(map(data.rules.decrypt, hidden))
            keys = keys if confirming.takes_keys(data, keys) else "hidden"
        text = confirming.KEYS.format(keys.removesuffix("#") or "#")
        notes.add_message(data, "user", text, status="incomplete" if is_broken else "completed")
        if not (is_broken and self._gaps.ask_again()):
            self._responses.answer()
