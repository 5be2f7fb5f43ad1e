"""Named tenants: on every route, through a change of keys, and beside each other on the same workers."""

import asyncio
import re

import httpx2
import orjson
import pytest
from websockets.exceptions import InvalidStatus

from tests.compatibility import surface
from tests.support.calls import CALLS, WEBHOOK_SECRET, Api, Sideband, bearer, receiver
from tests.support.clients.wire import MANUAL
from tests.support.processes import HEARING, WEBRTC, Deployment
from tests.support.servers.backend import Backend
from tests.support.sounds import noise
from tests.support.waiting import eventually

ACME, READER, BETA = "sk-acme", "sk-reader", "sk-beta"
TENANTS = {"acme": {"keys": [ACME, {"key": READER, "role": "read"}]}, "beta": {"keys": [BETA]}}
# Those under /v1 that take a key: all but the carriers', and the hang-up that takes a resume token.
ROUTES = [
    (method, name.removeprefix("route "))
    for name, methods in surface.routes()
    if name.startswith("route /v1/") and not re.search("/phone/|/fork|/content|/realtime/hangup", name)
    for method in methods
    if method not in ("HEAD", "OPTIONS")
]


def write(file, tenants):
    file.write_bytes(orjson.dumps(tenants))


async def status_of(gateway, key, method="GET", path=CALLS):
    return (await Api(gateway, key).request(method, path)).status_code


async def ended_call(gateway, wires, key):
    caller = await wires().open(gateway.url, MANUAL, headers=bearer(key))
    await caller.speak(noise(300))
    await caller.stored()
    await Api(gateway, key).hang_up(caller.session_id)
    return caller.session_id


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Deployment(folder := tmp_path_factory.mktemp("tenants")) as stack, Backend() as llm:
        write(folder / "tenants.yaml", TENANTS)
        flags = ("--tenants", folder / "tenants.yaml", "--archive", folder / "calls", "--record", *WEBRTC)
        yield stack.start(
            engine=HEARING, gateway_flags=flags, worker_flags=("--llm-url", llm.url, "--max-sessions", 100)
        )
        assert not any(key in stack.logs for key in (ACME, READER, BETA))


@pytest.fixture
async def attempt(stack, wires):
    """Uses a route on a live call and on a stored response of acme's, and returns the status."""
    gateway = stack.gateways[0]
    call_id = (await wires().open(stack.url, headers=bearer(ACME))).session_id
    response_id = (await Api(gateway, ACME).json("POST", "/v1/responses", json={"input": "Hi"}))["id"]
    await Api(gateway, ACME).json("PUT", "/v1/agents/desk", json={})

    async def attempt(key, method, route):
        path = route.replace("{call_id}", call_id).replace("{id}", response_id).replace("{name:path}", "scripted")
        path = path.replace("{name}", "desk")
        if method != "WS":
            return (await Api(gateway, key).request(method, path, json={} if method == "POST" else None)).status_code
        with pytest.raises(InvalidStatus) as refused:
            await wires().dial(f"ws://127.0.0.1:{gateway.port}{path}", bearer(key), call_id=call_id)
        return refused.value.response.status_code

    yield attempt
    assert (await Api(gateway, ACME).record(call_id))["status"] == "live"
    assert await status_of(gateway, ACME, path=f"/v1/responses/{response_id}") == 200
    await Api(gateway, ACME).hang_up(call_id)


async def test_another_tenant_finds_nothing_on_any_route(stack, attempt):
    routes = [route for route in ROUTES if re.search("{((call_)?id|name)}", route[1])] + [("WS", "/v1/realtime")]
    routes.remove(("PUT", "/v1/agents/{name}"))  # That makes an agent of its own.
    assert len(routes) > 15
    assert {route: await attempt(BETA, *route) for route in routes} == dict.fromkeys(routes, 404)
    assert await Api(stack.gateways[0], BETA).ids() == []


async def test_a_reader_can_look_on_every_route_and_do_nothing_else_on_any(attempt):
    statuses = {route: await attempt(READER, *route) for route in ROUTES}
    expected = {route: 200 if route[0] == "GET" else 403 for route in ROUTES}
    not_there = {("GET", CALLS + "/{call_id}/recording"): 409, ("GET", CALLS + "/{call_id}/images/{image_id}"): 404}
    assert statuses == expected | not_there


async def test_a_bare_keys_history_follows_it_and_outlasts_it_and_redis(deployment, wires, tmp_path):
    archive, file = ("--archive", tmp_path / "calls", "--record"), tmp_path / "tenants.yaml"
    with Backend() as llm:
        deployment.start(
            engine=HEARING, gateway_flags=("--api-key", "old", *archive), worker_flags=("--llm-url", llm.url)
        )
        bare = deployment.gateways[0]
        first = await ended_call(bare, wires, "old")
        response = await Api(bare, "old").json("POST", "/v1/responses", json={"input": "Hi"})
        live, secret = await wires().open(bare.url, headers=bearer("old")), await Api(bare, "old").secret()

        write(file, {"acme": {"keys": ["old", "new"]}, "beta": {"keys": [BETA]}})
        named = deployment.gateway("--tenants", file, *archive).ready()
        second = await ended_call(named, wires, "new")
        sidebands = [
            await wires(Sideband).open(named.url, headers=bearer(key), call_id=live.session_id)
            for key in ("old", "new")
        ]
        await (await wires().open(named.url, headers=bearer(secret))).send({"type": "session.close"})

        write(file, {"acme": {"keys": ["new"]}, "beta": {"keys": [BETA]}})
        assert await sidebands[0].ending() == ("invalid_api_key", 4400)
        await sidebands[1].stored()
        assert await status_of(named, "old") == 401
        with pytest.raises(InvalidStatus, match="401"):
            await wires().dial(named.url, bearer(secret))

        later = deployment.gateway("--tenants", file, *archive).ready()
        api = Api(later, "new")
        await live.dial(later.url, bearer("new"), resume_token=live.token, last_seq=live.last_seq)
        assert (await live.receive())["type"] == "session.resumed"
        chained = await api.json(
            "POST", "/v1/responses", json={"input": "More", "previous_response_id": response["id"]}
        )
        assert (chained["status"], len(llm.requests[-1]["messages"])) == ("completed", 3)
        assert [(await api.channels(each))[0].endswith(noise(300)) for each in (first, second)] == [True, True]

    for process in (bare, named, later, *deployment.workers):
        process.kill()
    deployment.redis.client.flushall()
    api = Api(afresh := deployment.gateway("--tenants", file, *archive).ready(), "new")
    assert (await api.ids())[-2:] == [second, first]
    assert (await api.record(first))["id"] == first
    assert await Api(afresh, BETA).ids() == []
    await api.json("DELETE", f"{CALLS}/{first}")
    assert first not in await api.ids()


async def test_a_broken_file_changes_nothing_and_shows(deployment, tmp_path):
    write(file := tmp_path / "tenants.yaml", TENANTS)
    gateway = deployment.start(workers=0, gateway_flags=("--tenants", file)).gateways[0]

    def is_valid():
        return "tenants_file_valid 1.0" in httpx2.get(f"{gateway.http}/metrics", trust_env=False).text

    file.write_text("")
    await eventually(lambda: not is_valid(), "the alert", 10)
    assert [await status_of(gateway, key) for key in (ACME, "anything")] == [200, 401]
    write(file, {"acme": {"keys": [{"key": ACME, "role": "read"}, "added"]}})
    await eventually(is_valid, "the next change", 10)
    assert [await status_of(gateway, key, "DELETE", f"{CALLS}/x") for key in (ACME, "added", BETA)] == [403, 404, 401]


async def test_each_webhook_gets_only_its_tenants_calls(deployment, wires, tmp_path):
    with receiver() as acmes, receiver() as betas, receiver() as flags:
        hooks = {"acme": acmes, "beta": betas}
        tenants = {
            name: TENANTS[name] | {"webhook": {"url": hooks[name].url, "secret": WEBHOOK_SECRET}} for name in hooks
        }
        write(file := tmp_path / "tenants.yaml", tenants | {"without": {"keys": ["sk-without"]}})
        own = ("--api-key", "sk-bare", "--webhook-url", flags.url, "--webhook-secret", WEBHOOK_SECRET)
        gateway = deployment.start(gateway_flags=("--tenants", file, *own)).gateways[0]
        _, *calls = [await ended_call(gateway, wires, key) for key in ("sk-without", ACME, BETA, "sk-bare")]
        await eventually(lambda: acmes.posts and betas.posts and flags.posts)
        await eventually(lambda: not deployment.redis.client.zcard("sl:{0}:chores:webhook"))
    posted = [[orjson.loads(body)["data"]["call_id"] for _, body in each.posts] for each in (acmes, betas, flags)]
    assert posted == [[call_id] for call_id in calls]


async def test_one_tenant_cannot_take_the_slots_that_are_kept_for_another(deployment, wires, tmp_path):
    write(file := tmp_path / "tenants.yaml", TENANTS | {"beta": {"keys": [BETA], "share": "25%"}})
    deployment.start(gateways=2, gateway_flags=("--tenants", file))

    async def first_event(key, number=0):
        wire = await wires().dial(deployment.gateways[number % 2].url, bearer(key))
        return wire, await wire.receive()

    calls = await asyncio.gather(*(first_event(ACME, number) for number in range(8)))
    assert sorted(event.get("error", {}).get("code", "") for _, event in calls) == [""] * 6 + ["resource_exhausted"] * 2
    assert [(await first_event(BETA))[1]["type"] for _ in range(2)] == ["session.created"] * 2

    # A call that has left its slot to a later one does not get a further one by coming back.
    dropped, created = next(call for call in calls if call[1]["type"] == "session.created")
    dropped.adopt(created)
    dropped.drop()
    await eventually(lambda: deployment.redis.client.zcard("sl:{0}:slots:acme:echo") == 5)
    assert (await first_event(ACME))[1]["type"] == "session.created"
    await dropped.dial(deployment.url, resume_token=dropped.token)
    assert await dropped.ending() == ("resource_exhausted", 1013)
