import orjson
import pytest
from websockets.asyncio.server import serve

from stayline.client import CallError, connect
from stayline.client._outbox import Outbox
from stayline.runtime.urls import realtime_url


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("ws://host:8000", "ws://host:8000/v1/realtime?a=1"),
        ("http://host/v1/", "ws://host/v1/realtime?a=1"),
        ("HTTP://host/v1/realtime/#talk", "ws://host/v1/realtime?a=1"),
        (" localhost:8000 ", "ws://localhost:8000/v1/realtime?a=1"),
        ("https://host/voice/v1/realtime?model=m", "wss://host/voice/v1/realtime?model=m&a=1"),
    ],
)
def test_a_server_may_be_written_in_any_usual_way(url, expected):
    assert realtime_url(url, {"a": 1}) == expected


@pytest.mark.parametrize("url", ["ftp://host", "ws://host:port", "ws://[::1", "ws://", "", "a..b", "ws://a b"])
async def test_other_urls_are_refused(url):
    with pytest.raises(CallError, match="invalid_url"):
        async with connect(url):
            pass


def drain(outbox):
    return [tuple(orjson.loads(frame).values()) for frame in iter(outbox.next_frame, None)]


@pytest.mark.parametrize(
    ("server_has", "lost", "resent"),
    [(3, False, []), (2, False, [("c", 3)]), (1, False, [("b", 2), ("c", 3)]), (0, True, [("b", 1), ("c", 2)])],
)
def test_a_resume_sends_again_what_the_server_lacks(server_has, lost, resent):
    outbox = Outbox()
    for name in "abc":
        outbox.put(orjson.dumps({"type": name}))
    assert drain(outbox) == [("a", 1), ("b", 2), ("c", 3)]
    outbox.confirm(1)
    assert outbox.rewind(server_has) == lost
    assert drain(outbox) == resent


@pytest.mark.parametrize(
    ("sent", "code", "message"),
    [
        ({"type": "error", "error": "It broke."}, "error", "It broke."),
        ({"type": "error", "error": {"code": 500, "message": "It broke.", "type": "odd"}}, "500", "It broke."),
        ({"type": "error", "error": {"code": None, "message": None, "param": 5}}, "error", "no reason"),
        ({"type": "error", "error": None, "code": "busy", "message": "It broke."}, "busy", "It broke."),
        ({"type": "error", "error": [1], "server_event_seq": 1}, "error", "1"),
        ({"type": "error"}, "error", "no reason"),
        ({"type": "session.created"}, "invalid_server_event", "not Stayline"),
        ([1], "invalid_server_event", "no event"),
    ],
)
async def test_an_event_of_any_shape_becomes_our_own_error(sent, code, message):
    async def answer(socket):
        await socket.send(orjson.dumps(sent).decode())
        await socket.close(4000)

    async with serve(answer, "127.0.0.1", 0) as server:
        with pytest.raises(CallError) as failed:
            async with connect(f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"):
                pass
    assert (failed.value.problem.code, message in failed.value.problem.message) == (code, True)
