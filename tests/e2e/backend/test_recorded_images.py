"""A call's images in its record, by the routes and the commands of a tenant's backend."""

import asyncio
import signal

import pytest

from tests.support.calls import CALLS, KEY, KEY_FLAGS, OTHER_KEY, Api, Minio, bearer
from tests.support.clients.photos import colour_of, image_part, plain
from tests.support.clients.wire import MANUAL
from tests.support.processes import run_stayline
from tests.support.waiting import eventually

WORKERS = {"engine": "tests.support.engines.Seeing", "worker_flags": ("--resume-window", 1)}


async def send(caller, colour, *more):
    """Return the ids of the item and of its image."""
    item = {"type": "message", "role": "user", "content": [image_part(plain(colour)), *more]}
    await caller.send({"type": "conversation.item.create", "item": item})
    added = (await caller.until("conversation.item.done"))["item"]
    return added["id"], added["content"][0]["image_id"]


def kept_in(record):
    return [part["kept"] for item in record["items"] for part in item["content"] if part["type"] == "input_image"]


async def colour_at(api, call_id, image_id):
    """Or the code of the refusal."""
    answer = await api.request("GET", f"{CALLS}/{call_id}/images/{image_id}")
    return colour_of(answer.content) if answer.status_code == 200 else answer.json()["error"]["code"]


@pytest.mark.parametrize("kind", ["folder", "s3"])
async def test_a_recorded_calls_images_are_served_until_they_are_deleted(deployment, wires, tmp_path, kind):
    url = files = tmp_path / "calls"
    variables = {}
    if kind == "s3":
        minio = deployment.add(Minio(deployment.folder))
        url, files, variables = "s3://calls", minio.bucket, minio.variables
    deployment.start(gateway_flags=(*KEY_FLAGS, "--archive", url, "--record"), workers=2, **WORKERS, **variables)
    api, caller = Api(deployment.gateways[0]), await wires().open(deployment.url, MANUAL, headers=bearer())
    call_id, call = caller.session_id, f"{CALLS}/{caller.session_id}"
    _, red = await send(caller, "red", {"type": "input_text", "text": "What is this?"})
    (red_again, _), (green_item, green) = await send(caller, "red"), await send(caller, "green")
    deployment.owner_of(caller).signal(signal.SIGKILL)
    await api.json("POST", f"{call}/recording/pause")
    _, blue = await send(caller, "blue")
    assert await colour_at(api, call_id, green) == "green"
    for item_id in (red_again, green_item):
        await caller.send({"type": "conversation.item.delete", "item_id": item_id})
        await caller.until("conversation.item.deleted")

    async def check():
        colours = [await colour_at(api, call_id, each) for each in (red, green, blue, "..%5Crecord", "A" * 300)]
        assert colours == ["red", *["image_not_found"] * 4]
        assert await colour_at(Api(deployment.gateways[0], OTHER_KEY), call_id, red) == "call_not_found"
        assert kept_in(await api.record(call_id)) == [True, False]

    await check()
    await api.hang_up(call_id)
    await check()
    await eventually(lambda: deployment.redis.client.keys(f"*{call_id}*") == [], "Redis to let go of it")
    await check()
    assert [file.name for file in files.rglob("images/*")] == [f"{red}.jpg"]
    headers = (await api.request("GET", f"{call}/images/{red}")).headers
    safe = {"content-type": "image/jpeg", "x-content-type-options": "nosniff", "cache-control": "no-store"}
    assert {name: headers[name] for name in safe} == safe

    if kind == "folder":
        access = (call_id, "--url", deployment.url, "--api-key", KEY)
        shown = (await asyncio.to_thread(run_stayline, "calls", "show", *access)).stdout
        assert "caller: What is this? [picture, 64x48]\n" in shown
        assert "caller: [picture, 64x48, not kept]\n" in shown
        saved = await asyncio.to_thread(run_stayline, "calls", "images", *access, "--out", tmp_path / "saved")
        assert saved.stdout.splitlines() == [str(tmp_path / "saved/1-1.jpg"), "Not kept: 1 of 2."]
        assert colour_of((tmp_path / "saved/1-1.jpg").read_bytes()) == "red"

    await api.json("DELETE", call)
    assert await colour_at(api, call_id, red) == "call_not_found"
    assert list(files.rglob(f"{call_id}/*")) == []


async def test_without_record_no_image_outlasts_its_session(deployment, wires):
    traces = {"OTEL_TRACES_EXPORTER": "console", "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"}
    deployment.start(gateway_flags=KEY_FLAGS, **WORKERS, PYTHONUNBUFFERED="1", **traces)
    api, caller = Api(deployment.gateways[0]), await wires().open(deployment.url, MANUAL, headers=bearer())
    _, red = await send(caller, "red")
    assert await colour_at(api, caller.session_id, red) == "image_not_found"
    await api.hang_up(caller.session_id)
    assert kept_in(await api.ended(caller.session_id)) == [False]
    redis = deployment.redis.client
    redis.config_set("rdbcompression", "no")
    assert [key for key in redis.scan_iter() if b"JFIF" in (redis.dump(key) or b"")] == []
    await eventually(lambda: f'\\"file_id\\":\\"{red}\\"' in deployment.gateways[0].log, "the trace")
