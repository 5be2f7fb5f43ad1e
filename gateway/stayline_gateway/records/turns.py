"""Groups a call into turns, and works out where each one's time went."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from stayline.domain.items import FunctionCall, MessageItem, ServerCall
from stayline.domain.validation import Json
from stayline_gateway.records.history import Entry, History

StageName = Literal["end_of_turn", "recognition", "first_token", "tools", "first_audio"]


class Stage(NamedTuple):
    name: StageName
    # The id of the caller's item, the response or the tool call's item.
    subject: str
    start_ms: int
    # None for a tool that has not answered.
    end_ms: int | None


@dataclass
class _Turn:
    """From the end of the caller's speech, or from a response that nobody spoke for, to the reply after any tools."""

    item_id: str | None
    start_ms: int
    end_ms: int
    response_ids: list[str] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)
    # When the turn's latest response began, and when the caller first got something of a reply.
    responded_ms: int | None = None
    answered_ms: int | None = None

    @property
    def awaits_response(self) -> bool:
        tool_ends = (stage.end_ms for stage in self.stages if stage.name == "tools")
        return self.responded_ms is None or any(end is None or end > self.responded_ms for end in tool_ends)

    def add(self, stage: Stage) -> None:
        self.stages.append(stage)
        self.end_ms = max(self.end_ms, stage.end_ms or stage.start_ms)


def describe_turns(history: History) -> list[Json]:
    turns: list[_Turn] = []
    outputs = defaultdict(list)
    for entry in history.entries:
        outputs[entry.response_id].append(entry)
    for begun in history.beginnings:
        if isinstance(begun, Entry):
            if isinstance(begun.item, MessageItem) and begun.item.role == "user":
                turns.append(_callers_turn(history, begun))
        elif not ((ending := history.endings.get(begun)) and ending.out_of_band):
            if not (turns and turns[-1].awaits_response):
                began_ms = history.milestones[begun]["response_began"]
                turns.append(_Turn(None, began_ms, began_ms))
            _add_response(turns[-1], history, begun, outputs[begun])
    return [_described(turn) for turn in turns]


def _callers_turn(history: History, entry: Entry) -> _Turn:
    item_id, speech = entry.item.id, history.speech.get(entry.item.id)
    turn = _Turn(item_id, max(entry.at_ms - (speech.silence_ms if speech else 0), 0), entry.at_ms)
    if speech:
        turn.add(Stage("end_of_turn", item_id, turn.start_ms, entry.at_ms))
    if (recognized_ms := history.milestones[item_id].get("recognized")) is not None:
        turn.add(Stage("recognition", item_id, entry.at_ms, recognized_ms))
    return turn


def _add_response(turn: _Turn, history: History, response_id: str, output: list[Entry]) -> None:
    times, ending = history.milestones[response_id], history.endings.get(response_id)
    turn.response_ids.append(response_id)
    turn.responded_ms = began_ms = times["response_began"]
    turn.end_ms = max(turn.end_ms, ending.at_ms if ending else began_ms)
    if (token_ms := times.get("first_token", output[0].at_ms if output else None)) is None:
        return
    recognized = (stage.end_ms or 0 for stage in turn.stages if stage.name == "recognition")
    turn.add(Stage("first_token", response_id, max([began_ms, *(at for at in recognized if at <= token_ms)]), token_ms))
    if times.get("first_audio", -1) >= token_ms:  # Any audio before the first token is a holding phrase.
        turn.add(Stage("first_audio", response_id, token_ms, times["first_audio"]))
    for entry in output:
        if isinstance(item := entry.item, FunctionCall):
            turn.add(Stage("tools", item.id, entry.at_ms, history.answered_ms.get(item.call_id)))
        elif isinstance(item, ServerCall):
            run = history.milestones[item.id]
            turn.add(Stage("tools", item.id, run.get("tool_began", entry.at_ms), run.get("tool_ended")))
        elif isinstance(item, MessageItem) and turn.answered_ms is None:
            turn.answered_ms = times.get("first_audio", entry.at_ms)


def _described(turn: _Turn) -> Json:
    return {
        "item_id": turn.item_id,
        "response_ids": turn.response_ids,
        "start_ms": turn.start_ms,
        "end_ms": turn.end_ms,
        "wait_ms": None if turn.answered_ms is None else turn.answered_ms - turn.start_ms,
        **{f"{name}_ms": _covered([each for each in turn.stages if each.name == name]) for name in get_args(StageName)},
        "stages": [stage._asdict() for stage in turn.stages],
    }


def _covered(stages: list[Stage]) -> int | None:
    """The time that the stages cover. Tools that run side by side count once."""
    ended = sorted((stage.start_ms, stage.end_ms) for stage in stages if stage.end_ms is not None)
    total = reached = 0
    for start, end in ended:
        total, reached = total + max(end - max(start, reached), 0), max(reached, end)
    return total if ended else None
