from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from stayline_gateway.records.archive import open_bucket
from tests.support.serving import InBackground


class StoreWithoutBulkDelete(InBackground, ThreadingHTTPServer):
    """Answers the POST of `DeleteObjects` with 501, as `http.server` does any method that it lacks."""

    def __init__(self, objects):
        super().__init__(("127.0.0.1", 0), _Deleting)
        self.objects = objects


class _Deleting(BaseHTTPRequestHandler):
    def do_DELETE(self):
        self.server.objects.discard(self.path)
        self.send_response(204)
        self.end_headers()


async def test_objects_are_deleted_from_a_store_that_lacks_bulk_delete(monkeypatch):
    with StoreWithoutBulkDelete({f"/calls/call/images/{name}.jpg" for name in "abc"}) as store:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{store.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "id")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
        await open_bucket("s3://calls").remove_images("call", "ab")
    assert store.objects == {"/calls/call/images/c.jpg"}
