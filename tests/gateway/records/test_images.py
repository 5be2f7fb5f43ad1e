"""A record's images, from a commit to the archive, on a real Redis."""

import orjson
import pytest
from msgspec.structs import replace

from stayline.domain.items import Audio, MessageItem, Text
from stayline.domain.record_events import ItemBegan, Sound
from stayline.store.calls import exports, records
from stayline.store.calls.exports import ExportTask
from stayline_gateway.auth.tenant import Tenant
from stayline_gateway.records.archive import ArchiveError, folder_of, image_file
from stayline_gateway.records.exporters.archiver import Archiver
from stayline_gateway.records.outcomes.facts import CallFacts
from stayline_gateway.records.outcomes.transcript import OutcomeTranscript
from stayline_gateway.records.repository import CallRepository
from tests.gateway.records.calls import AGENT, CARD, agent_call
from tests.support.clients.photos import prepared

pytestmark = pytest.mark.store

ACME = Tenant("acme")
RED, GREEN, BLUE = map(prepared, ("red", "green", "blue"))


def message(item_id, *images, words=()):
    return MessageItem(item_id, "user", (*words, *(replace(image, data=b"") for image in images)))


async def show(call, *messages, images):
    began = [ItemBegan(0, each.id) for each in messages]
    await call.commit(began, messages, recorded_images={image.id: image.data for image in images})


@pytest.fixture
def repository(store, archive):
    return CallRepository(store, archive)


@pytest.fixture
def recorded(open_call):
    return lambda limit=10**6, **plan: open_call("archive", max_backlog_bytes=limit, **plan)


async def kept_by(repository, call):
    record = orjson.loads(await repository.record(ACME, call.id))
    parts = [part for item in record["items"] for part in item["content"] if part["type"] == "input_image"]
    return [part["kept"] for part in parts], record["recording"]["complete"]


def files_in(root):
    return sorted(file.stem for file in root.rglob("images/*"))


async def waiting_bytes(store):
    return (await exports.backlog(store)).sound_bytes


async def test_an_image_waits_once_in_the_backlog_until_the_archive_has_it(recorded, repository, store, archive, root):
    call = await recorded()
    for _ in range(2):
        await show(call, message("a", RED), images=[RED])
    assert await waiting_bytes(store) == len(RED.data)
    root.touch()
    await call.export(Archiver(archive))
    assert await repository.image(ACME, call.id, RED.id) == RED.data
    root.unlink()
    await call.export(Archiver(archive))
    await show(call, message("a", RED), images=[RED])
    assert (await waiting_bytes(store), files_in(root)) == (0, [RED.id])
    assert await repository.image(ACME, call.id, RED.id) == RED.data
    assert await repository.image(Tenant("other"), call.id, RED.id) is None


async def test_images_leave_a_quarter_of_the_backlog_to_sound_and_the_record_says_so(recorded, repository, store):
    call = await recorded(len(RED.data) + len(GREEN.data))
    await show(call, message("a", RED, GREEN), images=[RED])
    await call.commit(recorded_images={GREEN.id: GREEN.data})
    await call.commit(sounds=[Sound(0, bytes(100))])
    assert await kept_by(repository, call) == ([True, False], False)
    assert await waiting_bytes(store) > len(RED.data) + 100


async def test_a_call_keeps_only_so_many_images(recorded, repository, archive, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORDED_IMAGES", 2)
    call = await recorded()
    for image in (RED, GREEN, BLUE):
        await show(call, message("a", RED, GREEN, BLUE), images=[image])
        await call.export(Archiver(archive))
    assert [await repository.image(ACME, call.id, each.id) for each in (GREEN, BLUE)] == [GREEN.data, None]


async def test_an_erased_image_is_refused_at_once_and_can_be_sent_again(recorded, repository, store, archive, root):
    call = await recorded()
    await show(call, message("a", RED, BLUE), images=[RED, BLUE])
    await call.export(Archiver(archive))
    await show(call, message("a", GREEN), images=[GREEN])
    await call.commit(recorded_images={RED.id: None, GREEN.id: None})
    assert [await repository.image(ACME, call.id, each.id) for each in (RED, GREEN)] == [None, None]
    assert await waiting_bytes(store) == 0
    await call.export(Archiver(archive))
    assert files_in(root) == [BLUE.id]
    await show(call, message("a", RED), images=[RED])
    await call.export(Archiver(archive))
    assert await repository.image(ACME, call.id, RED.id) == RED.data


@pytest.mark.parametrize("agent", [b"", AGENT.encode()], ids=["archived", "awaiting its outcome"])
async def test_the_frame_of_a_turn_with_a_card_does_not_outlast_the_call(recorded, repository, archive, root, agent):
    call = await recorded(agent=agent)
    turns = message("a", RED, words=[Audio(f"It is {CARD}")]), message("b", GREEN, words=[Text("And this?")])
    await show(call, *turns, images=[RED, GREEN])
    await (await call.end()).export(Archiver(archive))
    assert files_in(root) == [GREEN.id]
    assert await kept_by(repository, call) == ([False, True], True)


async def test_a_write_that_lands_late_is_taken_back(recorded, repository, archive, root):
    call, archiver = await recorded(), Archiver(archive)
    await show(call, message("a", RED), images=[RED])
    await (await call.end()).export(archiver)
    late = f"{folder_of('acme', call.id)}/{image_file(GREEN.id)}"
    await archive.write(late, GREEN.data)
    (root / f"{late}#1").touch()
    await archiver.clean_up(ExportTask(call.record, "archive"), "acme")
    assert files_in(root) == [RED.id]
    await repository.delete(ACME, call.id)
    await archive.write(late, GREEN.data)
    await archiver.clean_up(ExportTask(call.record, "archive"), "acme")
    assert list(root.rglob(f"*{call.id}*")) == []


async def test_a_deletion_frees_the_images_that_wait_even_if_the_archive_is_down(recorded, repository, redis, root):
    call = await recorded()
    await show(call, message("a", RED), images=[RED])
    await call.end()
    root.touch()
    with pytest.raises(ArchiveError):
        await repository.delete(ACME, call.id)
    assert redis.client.keys("*images") + redis.client.keys("*backlog") == []


def test_an_outcomes_model_is_told_of_pictures_and_not_of_frames():
    frame = prepared("blue", is_frame=True)
    only_seen, sent = message("a", frame, words=[Audio("")]), message("b", RED, GREEN)
    assert not CallFacts(agent_call([only_seen])).has_callers_input
    assert CallFacts(agent_call([only_seen, sent])).has_callers_input
    facts = CallFacts(agent_call([only_seen, sent, message("c", RED, words=[Text("Broken?")])]))
    lines = ["The caller sent 2 pictures.", "The caller sent a picture.", 'Caller: "Broken?"', "The call ended."]
    assert OutcomeTranscript(facts, 1000).text.splitlines() == lines
