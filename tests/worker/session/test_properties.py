"""What holds for any sequence of input, engine results and time."""

import base64

import orjson
from hypothesis import given, settings
from hypothesis import strategies as st

from stayline.dialects import BETA, FLAT, OMNI, REALTIME
from stayline.domain import commands, events
from stayline.domain.config import ConfigPatch, SemanticVad, ServerVad
from stayline.domain.errors import Problem
from stayline.domain.items import Audio, FunctionOutput, MessageItem, Reference, unpack_items
from stayline_worker.engine import CutShort, Judgement, Output, ToolCall
from stayline_worker.session import needs
from tests.support.clients.photos import prepared
from tests.support.conformance import check_conformance
from tests.support.sounds import noise, silence
from tests.worker.session.driver import DUPLEX, Driver, typed

numbers = st.integers(1, 12)
response_ids = numbers.map("resp_t_{}".format)
item_ids = numbers.map("item_t_{}".format) | response_ids.map("item_{}".format)
durations = st.sampled_from([1, 40, 130, 600])
colours = st.sampled_from(["red", "blue"])
client = st.one_of(
    durations.map(lambda ms: commands.AppendAudio(noise(ms))),
    durations.map(lambda ms: commands.AppendAudio(silence(ms))),
    st.sampled_from([commands.EndTurn(), commands.ClearAudio(), commands.AppendAudio(b"\1"), commands.ClearOutput()]),
    st.sampled_from([commands.CreateResponse(), commands.CreateResponse(), commands.CreateResponse(out_of_band=True)]),
    item_ids.map(lambda item_id: commands.CreateResponse(context=(Reference(item_id),))),
    st.builds(commands.CancelResponse, st.none() | response_ids),
    st.builds(commands.Presence, st.booleans()),
    st.builds(typed, st.just("hi"), st.none() | item_ids, st.none() | item_ids),
    numbers.map(lambda number: commands.CreateItem(FunctionOutput("", f"call_t_{number}", "out"))),
    durations.map(lambda ms: commands.CreateItem(MessageItem("", "user", (Audio(),)), audio=noise(ms))),
    colours.map(lambda colour: commands.CreateItem(MessageItem("", "user", (prepared(colour),)))),
    colours.map(lambda colour: commands.ShowFrame(prepared(colour, is_frame=True))),
    st.builds(commands.DeleteItem, item_ids),
    st.builds(commands.RetrieveItem, item_ids),
    st.builds(commands.TruncateItem, item_ids, durations),
    st.sampled_from(
        [
            ConfigPatch(turn_detection=None),
            ConfigPatch(turn_detection=ServerVad(idle_timeout_ms=500)),
            ConfigPatch(turn_detection=SemanticVad()),
            ConfigPatch(turn_detection=ServerVad(interrupt_response=False, silence_duration_ms=0)),
            ConfigPatch(modality="text"),
            ConfigPatch(input_encoding="alaw", output_encoding="ulaw"),
        ]
    ).map(commands.UpdateSession),
)
duplex_client = st.one_of(
    st.sampled_from([commands.BargeIn(), commands.AppendText("typed"), commands.Heartbeat(), commands.EndTurn(True)]),
    st.sampled_from(["barge_in", "drop"]).map(
        lambda to: commands.AppendAudio(noise(99), hints=commands.ChunkHints(None, to))
    ),
    st.builds(commands.AckPlayback, durations, durations, st.none() | item_ids, st.booleans()),
    st.sampled_from(
        [
            ConfigPatch(auto_response=True),
            ConfigPatch(auto_response=False),
            ConfigPatch(overlap_policy="barge_in_on_speech"),
            ConfigPatch(playback_commit_policy="ack_only"),
        ]
    ).map(commands.UpdateSession),
)
engine = st.sampled_from(["phrase", "phrase", "phrase", "transcript", "transcript", "end", "calls", "cut", "fail"])
FAILURE = Problem("engine_error", "no")


def scripts(*clients):
    return st.lists(st.one_of(*clients, engine, st.integers(1, 2000)), min_size=20, max_size=80)


def play(driver, step):
    session = driver.session
    if isinstance(step, int):
        return driver.keep_quiet(step)
    if not isinstance(step, str):
        return driver.send(step)
    if pause := driver.pause:
        assert session.input_for(pause).pcm
        driver.judge(Judgement(float(step == "phrase"), "words"))
    elif unit := driver.need(needs.FeedUnit):
        pcm = session.input_for(unit).audio
        result = needs.StreamResult([Output(end_of_turn=True) if step == "end" else Output("", pcm)], None)
        session.receive_result(unit, (len(pcm) // 2, FAILURE if step == "fail" else result))
    elif driver.need(needs.TranscribeTurn) and step in ("transcript", "fail"):
        assert driver.turn_audio is not None
        return driver.transcribe("words" if step == "transcript" else FAILURE)
    elif driver.due and driver.request:
        if step == "phrase":
            return driver.say(" some more words", 300)
        calls = [ToolCall("f", "{}")] * 2 if step == "calls" else []
        return driver.finish({"cut": CutShort(), "fail": FAILURE}.get(step), calls)
    return driver.send()


def run(driver, script):
    """Play the script and end the session. Check that its responses pair up, and return all that it said."""
    said, stored, conversation = [], {}, driver.data.conversation
    for step in script:
        said += play(driver, step)
        stored |= conversation.take_changes()
    assert unpack_items(filter(None, stored.values())) == list(conversation)
    said += driver.send(commands.CloseSession("over"))

    active, ids = {}, []
    for event in said:
        if isinstance(event, events.ResponseCreated):
            ids.append(event.response_id)
            active[event.response_id] = event.settings.out_of_band
            assert list(active.values()).count(False) <= 1
        assert not isinstance(event, events.OfResponse) or event.response_id in active
        if isinstance(event, events.ResponseDone):
            del active[event.response_id]
    assert (active, len(set(ids))) == ({}, len(ids))
    assert driver.data.documents.responses == driver.data.documents.drafts == {}
    return said


def on_the_wire(dialect, said):
    wires = [wire for event in said for wire in dialect.encoder("sess").encode(event)]
    return orjson.loads(orjson.dumps(wires, default=lambda audio: base64.b64encode(audio).decode()))


@settings(max_examples=300)
@given(scripts(client, client), st.booleans(), st.booleans(), st.booleans())
def test_responses_pair_up_and_every_event_has_the_sdks_types(script, hears_audio, judges_turns, starts_early):
    can = {"starts_early": starts_early, "sees_images": True}
    said = run(Driver(hears_audio=hears_audio, judges_turns=judges_turns, can=can), script)
    for dialect in (REALTIME, BETA):
        for wire in on_the_wire(dialect, said):
            check_conformance(wire | {"event_id": "e"}, beta=dialect is BETA)


@settings(max_examples=300)
@given(scripts(client, duplex_client), st.booleans(), st.booleans())
def test_in_the_duplex_dialects_each_response_has_one_terminal_event(script, streams, native):
    can = {"transcribes_stream": True, "chunk_period_ms": 1000} if native else {}
    said = run(Driver(hears_audio=True, streams=streams, can=can | {"sees_images": True}, **DUPLEX), script)
    ids = sorted(event.response_id for event in said if isinstance(event, events.ResponseCreated))
    projected = [wire["response_id"] for wire in on_the_wire(OMNI, said) if wire["type"] == "response.done"]
    # A response that has ended can still be cancelled once, while it plays.
    ended = [event for event in said if not isinstance(event, events.Interrupted) or event.was_open]
    flat = [w["response_id"] for w in on_the_wire(FLAT, ended) if w["type"] in ("response.done", "audio.cancelled")]
    assert sorted(projected) == sorted(flat) == ids


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 900)), max_size=10), st.integers(100, 30_000))
def test_turns_do_not_depend_on_how_audio_is_cut_into_appends(stretches, size):
    pcm = b"".join(noise(ms) if loud else silence(ms) for loud, ms in stretches)
    whole, pieces = Driver(), Driver()
    piecewise = [event for start in range(0, len(pcm), size) for event in pieces.hear(pcm[start : start + size])]
    assert piecewise == whole.hear(pcm)
