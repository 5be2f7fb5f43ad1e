from stayline.domain.items import FunctionCall, FunctionOutput, ServerCall
from stayline.domain.record_events import CallerSpoke, ItemBegan, ItemRemoved, Milestone
from stayline_gateway.records.history import history_of
from stayline_gateway.records.turns import describe_turns
from tests.gateway.records.calls import (
    HELD_EVENTS,
    HELD_ITEMS,
    WEATHER_EVENTS,
    WEATHER_ITEMS,
    began,
    contents_of,
    ended,
    spoken,
    typed,
)


def turns_of(events, items=()):
    return describe_turns(history_of(contents_of(events, items)))


def outline(turns):
    return [(turn["item_id"], turn["response_ids"], turn["start_ms"], turn["end_ms"]) for turn in turns]


def test_a_turn_runs_from_the_last_word_to_the_reply_after_its_tool():
    (turn,) = turns_of(WEATHER_EVENTS, WEATHER_ITEMS)
    assert turn.pop("stages") == [
        {"name": "end_of_turn", "subject": "asked", "start_ms": 1500, "end_ms": 2000},
        {"name": "recognition", "subject": "asked", "start_ms": 2000, "end_ms": 2100},
        {"name": "first_token", "subject": "r1", "start_ms": 2100, "end_ms": 2300},
        {"name": "tools", "subject": "call", "start_ms": 2400, "end_ms": 3000},
        {"name": "first_token", "subject": "r2", "start_ms": 3010, "end_ms": 3200},
        {"name": "first_audio", "subject": "r2", "start_ms": 3200, "end_ms": 3350},
    ]
    assert turn == {
        "item_id": "asked",
        "response_ids": ["r1", "r2"],
        "start_ms": 1500,
        "end_ms": 3600,
        "wait_ms": 1850,
        "end_of_turn_ms": 500,
        "recognition_ms": 100,
        "first_token_ms": 200 + 190,
        "tools_ms": 600,
        "first_audio_ms": 150,
    }


def test_a_typed_turn_has_only_the_times_that_apply():
    events = [ItemBegan(100, "a"), began(110, "r1"), ItemBegan(400, "b", "r1"), ended(500, "r1")]
    (turn,) = turns_of(events, [typed("a", "Hi."), typed("b", "Hello.", "assistant")])
    assert [turn[f"{name}_ms"] for name in ("end_of_turn", "recognition", "tools", "first_audio")] == [None] * 4
    assert turn["first_token_ms"] == 290
    assert turn["wait_ms"] == 300


def test_a_transcript_that_comes_after_the_first_token_has_not_held_it_up():
    events = [ItemBegan(100, "a"), began(110, "r1"), Milestone(200, "first_token", "r1")]
    (turn,) = turns_of([*events, Milestone(900, "recognized", "a")], [spoken("a", "Hi.")])
    assert turn["first_token_ms"] == 90
    assert turn["recognition_ms"] == 800


def test_audio_that_was_sent_faster_than_real_time_begins_no_turn_before_the_call():
    (turn,) = turns_of([ItemBegan(40, "a"), CallerSpoke(40, "a", 1500, 500, None)], [spoken("a", "Hi.")])
    assert turn["start_ms"] == 0
    assert turn["wait_ms"] is None


def test_a_response_that_nobody_spoke_for_is_a_turn_and_one_out_of_band_is_none():
    events = [began(10, "greeting"), ended(50, "greeting"), ItemBegan(60, "note"), began(70, "aside")]
    events += [ended(80, "aside", out_of_band=True), began(90, "prompt")]
    turns = turns_of(events, [typed("note", "A VIP.", "system")])
    assert outline(turns) == [(None, ["greeting"], 10, 50), (None, ["prompt"], 90, 90)]


def test_tools_that_run_side_by_side_count_once():
    items = [FunctionCall("f", "call_1", "f", "{}"), *(ServerCall(name, "tools", name, "{}") for name in "st")]
    events = [began(0, "r1"), *(ItemBegan(100, item.id, "r1") for item in items), ItemBegan(400, "output")]
    events += [Milestone(200, "tool_began", "s"), Milestone(600, "tool_ended", "s")]
    events += [Milestone(900, "tool_began", "t"), Milestone(950, "tool_ended", "t")]
    (turn,) = turns_of(events, [*items, FunctionOutput("output", "call_1", "ok")])
    assert turn["tools_ms"] == 500 + 50
    assert turn["end_ms"] == 950


def test_a_tool_that_has_not_answered_keeps_its_turn_open_for_a_holding_phrase():
    events = [began(0, "r1"), ItemBegan(100, "f", "r1"), ended(110, "r1")]
    events += [began(2000, "hold"), ItemBegan(2010, "phrase", "hold"), Milestone(2050, "first_audio", "hold")]
    (turn,) = turns_of(events, [FunctionCall("f", "call_1", "f", "{}"), typed("phrase", "One moment.", "assistant")])
    assert turn["response_ids"] == ["r1", "hold"]
    assert turn["tools_ms"] is None
    assert turn["wait_ms"] == 2050


def test_a_holding_phrase_before_the_first_token_ends_the_wait_and_is_no_stage():
    (turn,) = turns_of(HELD_EVENTS, HELD_ITEMS)
    assert turn["wait_ms"] == 2050
    assert turn["stages"] == [{"name": "first_token", "subject": "r1", "start_ms": 0, "end_ms": 5000}]


def test_each_use_of_an_id_has_its_own_turn_with_its_own_times():
    events = [ItemBegan(100, "a"), began(110, "r1"), ended(200, "r1"), ItemRemoved(300, typed("a", "First."))]
    events += [ItemBegan(5000, "a"), began(5010, "r2"), ended(5100, "r2")]
    assert outline(turns_of(events, [typed("a", "Second.")])) == [("a", ["r1"], 100, 200), ("a", ["r2"], 5000, 5100)]
