"""Who gets a call, and for how long it holds a slot."""

import pytest
from websockets.exceptions import InvalidStatus

from tests.support.processes import SCRIPTED, http
from tests.support.waiting import eventually


def sessions(deployment):
    return deployment.redis.client.keys("*:sess_*")


async def test_a_caller_is_told_when_there_is_no_room_and_a_clean_close_makes_room(deployment, wires):
    deployment.start(workers=0)
    assert await (await wires().dial(deployment.url)).ending() == ("resource_exhausted", 1013)
    deployment.worker("--max-sessions", 1, "--detach-grace", 3600).ready()
    first = await wires().open(deployment.url)
    held = set(sessions(deployment))
    assert await (await wires().dial(deployment.url)).ending() == ("resource_exhausted", 1013)
    assert set(sessions(deployment)) == held
    assert http(f"{deployment.gateways[0].http}/readyz")[0] == 200

    first.drop()
    assert await (await wires().dial(deployment.url)).ending() == ("resource_exhausted", 1013)
    await first.resume(deployment.url)
    await first.hang_up()
    await wires().open(deployment.url)


async def test_a_worker_that_is_behind_takes_no_new_call_but_saves_one_that_is_under_way(deployment, wires, tmp_path):
    (flag := tmp_path / "behind").touch()
    (sound,) = deployment.start(engine=SCRIPTED).workers
    behind = deployment.worker("--engine-options", f'{{"behind_while": "{flag}"}}', engine=SCRIPTED).ready()
    await eventually(lambda: "is behind" in behind.log)
    wire = await wires().open(deployment.url)
    assert deployment.owner_of(wire) is sound
    sound.kill()
    await wire.ask("hello")
    await wire.until("response.done")
    assert await (await wires().dial(deployment.url)).ending() == ("resource_exhausted", 1013)
    flag.unlink()
    await eventually(lambda: "has caught up" in behind.log)
    await wires().open(deployment.url)


async def test_a_dropped_call_gives_up_its_slot_and_later_expires(deployment, wires):
    brief = ("--max-sessions", 1, "--detach-grace", 0.2, "--resume-window", 0.5)
    deployment.start(worker_flags=brief, gateway_flags=("--call-ttl", 1))
    wire = await wires().open(deployment.url)
    await wire.ask("hello")
    await wire.until("response.done")
    wire.drop()
    await eventually(lambda: not sessions(deployment), "every key of the session to expire")
    await wire.dial(deployment.url, resume_token=wire.token)
    assert await wire.ending() == ("session_resume_expired", 4404)
    await wires().open(deployment.url)


async def test_each_model_name_reaches_its_own_workers(deployment, wires):
    deployment.start()
    deployment.worker(engine=SCRIPTED).ready()
    for asked, served in [("scripted", "scripted"), ("echo", "echo"), ("gpt-realtime", "echo")]:
        wire = await wires().open(deployment.url, model=asked)
        assert wire.events[0]["session"]["model"] == served


async def test_a_new_call_needs_a_key_and_a_resume_only_its_token(deployment, wires):
    deployment.start()
    gateway = deployment.gateway("--api-key", "sk-one", "--api-key", "sk-two").ready()
    assert http(f"{gateway.http}/v1/models")[0] == 401
    assert http(f"{gateway.http}/v1/models", Authorization="Bearer sk-one")[0] == 200
    for headers in (None, {"Authorization": "Bearer sk-wrong"}):
        with pytest.raises(InvalidStatus, match="401"):
            await wires().dial(gateway.url, headers=headers)
    sneak = await wires().dial(gateway.url, resume=1)
    await sneak.send({"type": "response.create"})
    assert await sneak.ending() == ("invalid_api_key", 4400)
    wire = await wires().open(gateway.url, headers={"Authorization": "Bearer sk-two"})
    await wire.resume(gateway.url)
    assert "sk-" not in deployment.logs
