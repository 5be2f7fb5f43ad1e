import asyncio
import signal

import psutil
import pytest

from stayline_worker.pool.renewer import ReapGuard
from tests.faults.scenes import assert_goes_on, mid_call
from tests.support.clients.wire import MANUAL, audio_of, of_type, text_of
from tests.support.engines import DETECTOR_POISON
from tests.support.processes import SCRIPTED, is_running
from tests.support.sounds import noise, silence
from tests.support.waiting import eventually

LONG_REPLY = noise(6000)


@pytest.mark.parametrize("how", ["signal", "signal_all"], ids=["the process", "its machine"])
async def test_killed(deployment, wire, how):
    deployment.start(workers=2)
    await mid_call(wire, deployment.url)
    getattr(owner := deployment.owner_of(wire), how)(signal.SIGKILL)
    await assert_goes_on(wire)
    assert deployment.owner_of(wire) is not owner


async def test_killed_while_the_caller_is_in_mid_sentence(deployment, wire):
    deployment.start(workers=2)
    await wire.open(deployment.url)
    pcm = silence(640) + noise(640) + silence(640)
    await wire.speak(pcm[:48_001])
    started = await wire.until("input_audio_buffer.speech_started")
    deployment.owner_of(wire).kill()
    await wire.speak(pcm[48_001:])
    assert (await wire.until("input_audio_buffer.committed"))["item_id"] == started["item_id"]
    await wire.until("response.done")
    assert audio_of(wire.events) == pcm[340 * 48 : 1792 * 48]


async def test_killed_between_two_transcription_deltas(deployment, wire):
    deployment.start(workers=2, engine="tests.support.engines.Following")
    await wire.open(deployment.url, {"audio": {"input": {"transcription": {"delay": "minimal"}}}})
    kind = "conversation.item.input_audio_transcription"

    async def speak_until_a_delta():
        delta = asyncio.ensure_future(wire.until(f"{kind}.delta"))
        while not (await asyncio.wait([delta], timeout=0.1))[0]:
            await wire.speak(noise(100))
        return delta.result()

    first = await speak_until_a_delta()
    deployment.owner_of(wire).kill()
    await eventually(lambda: "Session taken" in deployment.logs.partition("Session taken")[2])
    for _ in range(2):
        await speak_until_a_delta()
    assert not of_type(wire.events, "input_audio_buffer.speech_stopped")
    await wire.speak(silence(700))
    completed = await wire.until(f"{kind}.completed")
    assert "".join(event["delta"] for event in of_type(wire.events, f"{kind}.delta")) == completed["transcript"]
    assert first["item_id"] == completed["item_id"]


async def test_one_that_is_measured_to_be_full_refuses_new_calls_but_not_those_of_a_dead_peer(deployment, wires):
    deployment.start(workers=2, engine="tests.support.engines.Measured")
    calls = [await mid_call(wires(), deployment.url) for _ in range(4)]
    assert await (await wires().dial(deployment.url)).ending() == ("resource_exhausted", 1013)
    deployment.workers[0].kill()
    for wire in calls:
        await assert_goes_on(wire)
    await calls[0].ask("toil")
    (info,) = deployment.redis.client.keys(f"*card:{deployment.workers[1].id}")
    await eventually(lambda: b'"sessions":1,' in deployment.redis.client.get(info), "its slots to be published")


@pytest.mark.parametrize("how", ["signal", "signal_all"], ids=["the process", "its machine"])
async def test_frozen_and_woken(deployment, wires, how):
    deployment.start(workers=2, worker_flags=("--max-sessions", 1))
    wire = await mid_call(wires(), deployment.url, LONG_REPLY)
    getattr(owner := deployment.owner_of(wire), how)(signal.SIGSTOP)
    await eventually(lambda: deployment.field(wire, "owner") not in ("", owner.id), "a takeover")
    owner.signal_all(signal.SIGCONT)
    await assert_goes_on(wire, LONG_REPLY)
    assert f"[{wire.session_id}] Session has gone to another worker" in owner.log
    assert deployment.owner_of(await wires().open(deployment.url)) is owner


async def test_one_that_stays_frozen_is_killed_and_a_lost_renewer_is_replaced(deployment, wire):
    deployment.shorten(FROZEN_WORKER_WAIT_S=2).start()
    (worker,) = deployment.workers
    (renewer,) = psutil.Process(worker.popen.pid).children()
    renewer.kill()
    await eventually(lambda: "starting another" in worker.log)
    await eventually(lambda: "keeps the lease" in worker.log.partition("starting another")[2], "the new keeper")
    await wire.open(deployment.url)
    (renewer,) = psutil.Process(worker.popen.pid).children()
    worker.signal(signal.SIGSTOP)
    await eventually(lambda: not worker.alive and not is_running(renewer))


async def test_sigterm_hands_calls_over_as_no_death_and_exits_0(deployment, wires):
    deployment.start(worker_flags=("--drain-timeout", 3600))
    (first,), peer = deployment.workers, deployment.worker().ready()
    peer.signal_all(signal.SIGSTOP)
    calls = [await mid_call(wires(), deployment.url) for _ in range(3)]
    peer.signal_all(signal.SIGCONT)
    first.signal(signal.SIGTERM)
    for wire in calls:
        await assert_goes_on(wire)
    await eventually(lambda: not first.alive)
    assert first.popen.returncode == 0
    assert {
        (deployment.field(wire, "owner"), '"orphaned":false' in deployment.field(wire, "trial")) for wire in calls
    } == {(peer.id, True)}


async def test_sigterm_without_a_peer_that_has_room_serves_on_and_takes_no_new_calls(deployment, wires):
    deployment.start(workers=2, worker_flags=("--drain-timeout", 3600, "--max-sessions", 1))
    wire, other = await mid_call(wires(), deployment.url), await wires().open(deployment.url)
    (owner := deployment.owner_of(wire)).signal(signal.SIGTERM)
    await assert_goes_on(wire)
    assert (owner.alive, deployment.owner_of(wire)) == (True, owner)
    await other.hang_up()
    await eventually(lambda: not owner.alive, "the hand-over, now that the peer has room")
    await wire.stored()
    assert await (await wires().dial(deployment.url)).ending() == ("resource_exhausted", 1013)


async def test_sigterm_without_drain_alone_serves_on_only_while_a_peer_may_yet_have_room(deployment, wires):
    deployment.start(workers=2, worker_flags=("--drain-timeout", 3600, "--max-sessions", 1, "--drain-alone", "false"))
    calls = [await mid_call(wires(), deployment.url) for _ in range(2)]
    first, second = map(deployment.owner_of, calls)
    first.signal(signal.SIGTERM)
    await assert_goes_on(calls[0])
    assert first.alive
    second.signal(signal.SIGTERM)
    await eventually(lambda: (first.popen.poll(), second.popen.poll()) == (0, 0), "both to end")
    deployment.worker("--max-sessions", 2)
    await assert_goes_on(calls[1])


async def test_sigterm_takes_a_call_back_from_a_peer_that_claimed_room_and_then_died(deployment, wire):
    deployment.start(worker_flags=("--drain-timeout", 3600))
    await mid_call(wire, deployment.url)
    redis, fence = deployment.redis.client, deployment.field(wire, "fence")
    redis.pipeline().zadd("sl:{0}:room:echo", {"dead": 2**50}).expire("sl:{0}:room:echo", 60).execute()
    deployment.workers[0].signal(signal.SIGTERM)
    await eventually(lambda: deployment.field(wire, "fence") not in ("", fence), "a release and a new claim")
    redis.delete("sl:{0}:room:echo")
    await assert_goes_on(wire)


async def test_a_draining_worker_claims_nothing_though_it_has_room(deployment, wires):
    deployment.start(worker_flags=("--drain-timeout", 3600))
    wire = await wires().open(deployment.url)
    (worker,) = deployment.workers
    worker.signal(signal.SIGTERM)
    await eventually(lambda: "is stopping" in worker.log)
    assert await (await wires().dial(deployment.url)).ending() == ("resource_exhausted", 1013)
    await wire.hang_up()
    await eventually(lambda: worker.popen.poll() == 0, "an exit once its last call has ended")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "drained to the deadline"])
async def test_all_gone_and_one_starts_later(deployment, wire, number):
    deployment.start(worker_flags=("--drain-timeout", 0.3))
    await mid_call(wire, deployment.url)
    (worker,) = deployment.workers
    worker.signal_all(number)
    await eventually(lambda: not worker.alive)
    assert worker.popen.returncode == (0 if number == signal.SIGTERM else -number)
    deployment.worker()
    await assert_goes_on(wire)


async def test_a_caller_who_waits_too_long_for_a_worker_is_told_and_can_come_back(deployment, wire):
    deployment.shorten(WORKER_WAIT_S=3).start()
    await mid_call(wire, deployment.url)
    deployment.workers[0].kill()
    assert await wire.ending() == ("worker_unavailable", 1013)
    deployment.worker().ready()
    await wire.resume(deployment.url)
    await assert_goes_on(wire)


class TestEngines:
    async def test_one_that_raises_or_hangs_fails_that_response_alone(self, deployment, wires):
        deployment.expects_traceback = True
        deployment.shorten(ENGINE_WAIT_S=2).start(engine=SCRIPTED)
        bystander = await mid_call(wires(), deployment.url)
        wire = await wires().open(deployment.url, MANUAL)
        for order, code in [("raise", "engine_error"), ("hang", "engine_timeout")]:
            await wire.ask(order)
            response = (await wire.until("response.done"))["response"]
            assert (response["status"], response["status_details"]["error"]["code"]) == ("failed", code)
        await wire.ask("fine")
        assert text_of(await wire.until("response.done")) == "fine"
        await assert_goes_on(bystander)

    async def test_a_detector_that_raises_fails_that_session_alone_and_ends_its_response(self, deployment, wires):
        deployment.expects_traceback = True
        deployment.start(engine=SCRIPTED)
        bystander = await mid_call(wires(), deployment.url)
        wire = await wires().open(deployment.url)
        await wire.ask("hang")
        await wire.until("response.created")
        await wire.speak(DETECTOR_POISON)
        assert await wire.ending() == ("internal_error", 4500)
        assert of_type(wire.events, "response.done")[0]["response"]["status"] == "failed"
        await wire.dial(deployment.url, resume_token=wire.token, last_seq=wire.last_seq)
        assert await wire.ending() == ("session_resume_expired", 4404)
        await assert_goes_on(bystander)

    async def test_a_model_step_that_hangs_sends_the_other_calls_to_a_peer(self, deployment, wires):
        deployment.start(engine="tests.support.engines.Stepping")
        stuck, other = [await wires().open(deployment.url, MANUAL) for _ in range(2)]
        (first,) = deployment.workers
        deployment.workers.append(peer := deployment.worker(engine="tests.support.engines.Stepping").ready())
        await stuck.ask("stick")
        await stuck.until("response.created")
        await other.ask("fine")
        assert text_of(await other.until("response.done")) == "fine"
        assert (deployment.owner_of(other), deployment.owner_of(stuck)) == (peer, first)
        assert "has hung" not in first.log, "it has not waited for the step to be given up"


@pytest.mark.parametrize(("outage_s", "grace_s"), [(0.25, 0), (1, 1), (60, 4)])
def test_peers_are_not_reaped_until_they_have_had_time_to_find_redis_again(outage_s, grace_s):
    guard = ReapGuard(0)
    assert [guard.renewed(now_s) for now_s in (0.25, 0.5)] == [False, True]
    verdicts = [guard.renewed(0.5 + outage_s + step / 4) for step in range(20)]
    assert verdicts == [step / 4 >= grace_s for step in range(20)]


def test_a_restart_of_redis_that_is_shorter_than_a_lease_is_no_reason_to_reap():
    guard = ReapGuard(0.0)
    assert [guard.renewed(now_s) for now_s in (0.3, 0.6)] == [False, True]
    assert not guard.renewed(1.05, retried=True)
    assert [guard.renewed(now_s) for now_s in (1.3, 1.6)] == [False, True]
