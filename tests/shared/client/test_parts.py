import orjson
import pytest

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
