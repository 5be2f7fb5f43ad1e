"""How a gateway reads a job for one HTTP client."""

from functools import partial

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from stayline.store.job_reader import JobReader
from stayline_gateway.store_errors import store_deadline

# A foreground job is cancelled once no gateway has polled it for this long. Its client has that time to resume.
HOLD_MS = 5000
# An unlisted job is deleted after its delivery. This expiry covers a gateway that dies before that.
UNLISTED_TTL_MS = 60_000
# How long a draining gateway goes on with a foreground job's delivery. Any other can be resumed, so it ends at once.
FINISH_WAIT_S = 8.0

read_job = partial(JobReader, hold_ms=HOLD_MS, deadline=store_deadline)


async def raise_on_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    raise ClientDisconnect
