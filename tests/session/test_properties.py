"""What holds for any sequence of input, engine results and time."""

from hypothesis import given, settings
from hypothesis import strategies as st

from stayline import commands, events
from stayline.config import ConfigPatch, ServerVad
from stayline.dialects import REALTIME
from stayline.errors import Problem
from stayline.items import Text, unpack_items
from stayline_worker.engine import CutShort
from tests.session.driver import Driver
from tests.support.sounds import noise, silence
from tests.support.wire import check_conformance

item_ids = st.integers(1, 12).map("item_t_{}".format)
durations = st.sampled_from([1, 40, 130, 600])
client = st.one_of(
    durations.map(lambda ms: commands.AppendAudio(noise(ms))),
    durations.map(lambda ms: commands.AppendAudio(silence(ms))),
    st.sampled_from([commands.CommitAudio(), commands.ClearAudio(), commands.AppendAudio(b"\1")]),
    st.sampled_from([commands.CreateResponse(), commands.CreateResponse(), commands.CancelResponse()]),
    st.builds(commands.Presence, st.booleans()),
    st.builds(commands.CreateItem, st.just("user"), st.just((Text("hi"),)), st.none() | item_ids, st.none() | item_ids),
    st.builds(commands.DeleteItem, item_ids),
    st.builds(commands.TruncateItem, item_ids, durations),
    st.sampled_from(
        [
            ConfigPatch(turn_detection=None),
            ConfigPatch(turn_detection=ServerVad()),
            ConfigPatch(turn_detection=ServerVad(interrupt_response=False, silence_duration_ms=0)),
            ConfigPatch(modality="text"),
        ]
    ).map(commands.UpdateSession),
)
engine = st.sampled_from(["phrase", "phrase", "phrase", "transcript", "transcript", "end", "cut", "fail"])
scripts = st.lists(st.one_of(client, client, engine, st.integers(1, 2000)), min_size=20, max_size=80)


def play(driver, step):
    session = driver.session
    if isinstance(step, int):
        driver.wait(step)
        session.receive_mute()
        return driver.send()
    if not isinstance(step, str):
        return driver.send(step)
    if (turn := session.due_transcription()) and step in ("transcript", "fail"):
        assert session.tape.read(turn.start, turn.end)
        return driver.transcribe("words" if step == "transcript" else Problem("engine_error", "no"))
    if not session.due_response():
        return []
    session.request()
    if step == "phrase":
        return driver.say(" some more words", 300)
    return driver.finish({"cut": CutShort(), "fail": Problem("engine_error", "no")}.get(step))


@settings(max_examples=300)
@given(scripts, st.booleans())
def test_responses_pair_up_and_nothing_follows_their_end(script, hears_audio):
    driver, said, stored = Driver(hears_audio=hears_audio), [], {}
    for step in script:
        said += play(driver, step)
        stored |= driver.session.conversation.take_changes()
    assert unpack_items(filter(None, stored.values())) == list(driver.session.conversation)
    driver.session.fail(Problem("over", "The test is over."))
    said += driver.send()

    active, ids = None, []
    for event in said:
        if isinstance(event, events.ResponseCreated):
            assert active is None
            ids.append(active := event.response_id)
        assert getattr(event, "response_id", active) == active
        if isinstance(event, events.ResponseDone):
            active = None
        for wire in REALTIME.encode(event, "sess"):
            check_conformance(wire | {"event_id": "e"})
    assert active is None
    assert len(set(ids)) == len(ids)


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 900)), max_size=10), st.integers(100, 30_000))
def test_turns_do_not_depend_on_how_audio_is_cut_into_appends(stretches, size):
    pcm = b"".join(noise(ms) if loud else silence(ms) for loud, ms in stretches)
    whole, pieces = Driver(), Driver()
    piecewise = [event for start in range(0, len(pcm), size) for event in pieces.hear(pcm[start : start + size])]
    assert piecewise == whole.hear(pcm)
