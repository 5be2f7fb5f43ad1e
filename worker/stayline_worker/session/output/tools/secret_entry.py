"""Asks the caller to key in a tool's secret parameter, and keeps the entry, still encrypted, for that tool's call.

Meanwhile silence takes the place of the caller's audio, so that neither a key's tone nor a spoken digit is heard or
kept.
"""

from collections.abc import Sequence

from stayline.domain.agents import SecretParameter
from stayline.domain.items import ServerCall
from stayline.domain.limits import MAX_TRIES
from stayline.domain.response_config import Origin, ResponseConfig
from stayline.domain.served_tools import ToolResult
from stayline.language.stock_phrases import BY_LANGUAGE
from stayline_worker.session.output import fillers, utterances
from stayline_worker.session.output.tools import runs
from stayline_worker.session.state import call_language, playback
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.snapshot import ToolRun

# Time enough to find a card.
SILENCE_MS = 10_000


def deadline_ms(data: SessionData) -> int | None:
    return data.state.entry_due_ms or None


def take_due_prompt(data: SessionData) -> ResponseConfig | None:
    """Call it whenever time has passed. After the last asking, the call fails."""
    state, run = data.state, data.documents.next_run
    if run is None or state.closed or (parameter := runs.awaited_secret(data)) is None:
        state.entry_due_ms = 0
        return None
    utterances.drop(data, Origin.HOLDING_PHRASE, Origin.APOLOGY)
    unplayed_ms = playback.unplayed_ms(state.playback)
    is_busy = state.response or state.keys or not state.attached
    if state.entry_due_ms and (is_busy or unplayed_ms):
        state.entry_due_ms = data.now_ms + unplayed_ms + SILENCE_MS
    if is_busy or state.entry_due_ms > data.now_ms:
        return None
    if run.askings >= MAX_TRIES:
        _give_up(data, parameter)
        return None
    state.entry_due_ms = data.now_ms + SILENCE_MS
    runs.update_next(data, askings=run.askings + 1, was_mistyped=False)
    words = _asking(data, run, parameter)
    words = f"{call_language.phrases(data).wrong_length} {words}".lstrip() if run.was_mistyped else words
    return ResponseConfig(data.config, Origin.KEYPAD_PROMPT, {"keypad": parameter.label}, verbatim=words)


def _asking(data: SessionData, run: ToolRun, parameter: SecretParameter) -> str:
    """The caller must be asked somehow, so in a language without any words for it they are in another."""
    call = data.conversation.find(run.item_id)
    own = (
        call_language.tool_words(data, call.name).secrets.get(parameter.name) if isinstance(call, ServerCall) else None
    )
    stock = call_language.phrases(data).key_in
    words = own or call_language.fitting(data, parameter.ask) or stock.format(parameter.label)
    return words or parameter.ask or BY_LANGUAGE["en"].key_in.format(parameter.label)


def receive(data: SessionData, parameter: SecretParameter, keys: Sequence[str], *, is_broken: bool) -> None:
    """`keys` are encrypted, and without the hash key. A star begins the entry again, and no key at all declines it.

    An entry that a gap in the line has broken is asked for again, so that it uses up none of the tool's tries.
    """
    run, pressed = data.documents.next_run, "".join(map(data.rules.decrypt, keys))
    assert run is not None
    data.state.entry_due_ms, start = 0, pressed.rfind("*") + 1
    if not keys:
        _give_up(data, parameter)
    elif not is_broken and parameter.min_digits <= len(pressed[start:]) <= parameter.max_digits:
        runs.update_next(data, entries=(*run.entries, tuple(keys[start:])), askings=0)
        utterances.fill_wait(data, fillers.holding_phrase(data))
    else:
        runs.update_next(data, was_mistyped=start < len(pressed))


def _give_up(data: SessionData, parameter: SecretParameter) -> None:
    run = data.documents.next_run
    assert run is not None
    runs.finish(data, run, ToolResult(f"Not done: the caller has not keyed in their {parameter.label}.", failed=True))
