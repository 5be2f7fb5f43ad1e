"""The engine's work runs beside the mailbox, and is cancelled without being waited for."""

import asyncio

import pytest

from stayline import audio
from stayline.domain import commands
from stayline.store.calls.ownership import Input
from stayline_worker.calls.engine_tasks import EngineTasks
from stayline_worker.calls.inbox import Inbox
from stayline_worker.engines.echo import Echo, EchoStream
from tests.support.sounds import noise
from tests.support.waiting import eventually
from tests.worker.session.driver import DUPLEX, Driver, kinds


class Stubborn(EchoStream):
    """It never finishes a unit, and after a cancellation takes its time until it is let go."""

    def __init__(self):
        self.begun, self.cancelled, self.let_go = [], [], asyncio.Event()

    async def append(self, unit):
        self.begun.append(unit.audio)
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            self.cancelled.append(unit.audio)
            await self.let_go.wait()
        return await super().append(unit)


async def test_a_cancelled_append_holds_nothing_up_and_its_late_answer_is_dropped():
    driver, engine = Driver(**DUPLEX, streams=True, auto_response=True), Stubborn()
    echo = Echo(None)
    echo.create_session_state = lambda saved: engine
    work = EngineTasks(driver.session, echo, lambda: 0, lambda: None)
    driver.hear(noise(20))
    work.reconcile()
    await eventually(lambda: engine.begun)
    assert kinds(driver.send(commands.Heartbeat())) == ["HeartbeatAnswered"]
    driver.send(commands.BargeIn(), commands.AppendAudio(noise(30)))
    work.reconcile()
    await eventually(lambda: (engine.begun, engine.cancelled) == ([noise(20), noise(30)], [noise(20)]))
    engine.let_go.set()
    await eventually(lambda: len(work._tasks) == len(work._running), "the cancelled task to be forgotten")
    assert driver.send() == []
    await work.close(ended=True)


@pytest.mark.parametrize("piece_ms", [20, 4000])
@pytest.mark.parametrize(("setting", "share"), [(None, pytest.approx(1)), ("far_field", pytest.approx(0.13, abs=0.1))])
async def test_only_the_detector_hears_the_denoised_sound(setting, share, piece_ms):
    driver, engine, scored, hiss = Driver(noise_reduction=setting), Echo(None), bytearray(), noise(4000)

    class Detector:
        async def score(self, pcm):
            scored.extend(pcm)
            return [1.0] * (len(pcm) // 1536)

    engine.detector = Detector
    work = EngineTasks(driver.session, engine, lambda: 0, lambda: None)
    for piece in audio.split(hiss, piece_ms):
        driver.session.receive(commands.AppendAudio(piece))
        await work.score_audio()
    assert len(scored) == len(hiss)
    after, before = (audio.resample(audio.to_float(bytes(pcm[-24_000:])), 24_000, 8000) for pcm in (scored, hiss))
    assert after.std() / before.std() == share
    driver.send(commands.EndTurn())
    assert driver.turn_audio == hiss


def test_the_mailbox_counts_the_input_events_that_are_queued():
    others = [commands.Heartbeat(), commands.BargeIn(), commands.AckPlayback(0, 0)]
    inputs = [commands.AppendAudio(b"ab"), commands.AppendText("a"), commands.EndTurn(), commands.CreateResponse()]
    inbox = Inbox(None, lambda: None)
    inbox._deliver([*(Input(seq, commands.pack(each)) for seq, each in enumerate(others + inputs, 1)), Input(7, None)])
    counts = [(inbox.pop().command, inbox.queued_inputs) for _ in range(8)]
    assert counts == list(zip([*others, *inputs, None], [4, 4, 4, 3, 2, 1, 0, 0], strict=True))
