"""A call as the text that a model reads in order to tell its outcome."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import orjson

from stayline.domain import end_reasons
from stayline.domain.items import MessageItem
from stayline.domain.validation import Json
from stayline_gateway.records.outcomes.facts import CallFacts, ToolAttempt, uploads_in

# The most that is shown of one message, of a tool's arguments and of its result, as a share of the whole.
_PART_SHARE = 1 / 12
_OPENING_LINES = 4
_SPEAKERS = {"user": "Caller", "assistant": "Agent"}
_ENDED_BY = {"caller": "The caller hung up.", "agent": "The agent hung up."}


class _TranscriptLine(NamedTuple):
    text: str
    is_tool: bool = False


class OutcomeTranscript:
    """Whatever was said is in quotes on one line, so that no words of a caller's can pass for another line."""

    def __init__(self, facts: CallFacts, max_chars: int) -> None:
        self._facts, self._part_chars = facts, int(max_chars * _PART_SHARE)
        self.is_shortened = False
        lines = list(self._lines())
        self.text = "\n".join([*self._fitted(lines, max_chars), ending_of(facts)])

    def _lines(self) -> Iterator[_TranscriptLine]:
        hand_offs = deque(self._facts.hand_offs)
        for entry in self._facts.history.entries:
            while hand_offs and hand_offs[0]["at_ms"] < entry.at_ms:
                yield _hand_off_line(hand_offs.popleft())
            if attempt := self._facts.tool_attempts.get((item := entry.item).id):
                yield _TranscriptLine(self._tool_line(attempt), is_tool=True)
                continue
            if count := len(uploads_in(item)):
                yield _TranscriptLine(f"The caller sent {'a picture' if count == 1 else f'{count} pictures'}.")
            if isinstance(item, MessageItem) and _is_dialogue(item):
                words = self._part(item.own_text)
                yield _TranscriptLine(f"{_SPEAKERS[item.role]}: {orjson.dumps(words).decode()}")
        yield from map(_hand_off_line, hand_offs)

    def _tool_line(self, attempt: ToolAttempt) -> str:
        call = f"Tool {attempt.name}({self._part(attempt.arguments)})"
        if attempt.result is None:
            return f"{call} did not answer."
        return f"{call} {'FAILED' if attempt.has_failed else 'returned'}: {self._part(attempt.result)}"

    def _part(self, text: str) -> str:
        if len(text := " ".join(text.split())) <= self._part_chars:
            return text
        self.is_shortened, half = True, self._part_chars // 2
        return f"{text[:half]} [...] {text[-half:]}"

    def _fitted(self, lines: list[_TranscriptLine], max_chars: int) -> Iterator[str]:
        """Lines get room in this order: the last few, the first few, the tools', and the rest from the end back."""
        backwards = range(len(lines))[::-1]
        wanted = [*backwards[:_OPENING_LINES], *range(len(lines))[:_OPENING_LINES]]
        wanted += [*(index for index in backwards if lines[index].is_tool), *backwards]
        kept, room = set[int](), max_chars
        for index in dict.fromkeys(wanted):
            if (room := room - len(lines[index].text) - 1) < 0:
                self.is_shortened = True
                break
            kept.add(index)
        for index, line in enumerate(lines):
            if index in kept:
                yield line.text
            elif not index or index - 1 in kept:
                yield "[...]"


def _is_dialogue(item: MessageItem) -> bool:
    return item.role in _SPEAKERS and not item.is_filler and bool(item.own_text.strip())


def _hand_off_line(agent: Json) -> _TranscriptLine:
    return _TranscriptLine(f"The call was handed to the agent {agent['name']}.", is_tool=True)


def ending_of(facts: CallFacts) -> str:
    about = end_reasons.about(facts.end_reason)
    if facts.is_transferred:
        return "The caller was transferred."
    if about.is_failure:
        return "The call broke off because of a technical failure."
    return _ENDED_BY.get(about.ended_by, "The call ended.")
