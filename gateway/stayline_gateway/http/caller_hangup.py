"""The route by which a caller ends its call without a connection to it. The resume token is its only credential."""

from functools import partial

from fastapi import FastAPI, Request, Response

from stayline.domain.end_reasons import EndReason
from stayline.domain.errors import CallError
from stayline.domain.limits import KIB
from stayline.hang_up import hang_up
from stayline.store.calls.attachment import identify
from stayline.store.redis.shards import Store
from stayline_gateway.auth import credentials
from stayline_gateway.http import bodies
from stayline_gateway.http.routing import REQUEST_WAIT_S, answers_errors
from stayline_gateway.store_errors import store_deadline


def mount(app: FastAPI, store: Store) -> None:
    app.add_route("/v1/realtime/hangup", partial(answer, store), ["POST"])


async def answer(store: Store, http: Request) -> Response:
    """The token is the body, as plain text: a page that is closing has no time for a preflight."""
    response = await _hang_up(store, http)
    response.headers["access-control-allow-origin"] = "*"
    return response


@answers_errors
async def _hang_up(store: Store, http: Request) -> Response:
    token = (await bodies.read(http, "text/plain", KIB)).decode(errors="replace").strip()
    if (shard := store.shard_of(call_id := credentials.session_of(token))) is None:
        raise CallError(credentials.BAD_TOKEN)
    async with store_deadline(REQUEST_WAIT_S):
        if not credentials.token_matches(token, (await identify(shard, call_id)).token_hash):
            raise CallError(credentials.BAD_TOKEN)
        await hang_up(store, None, call_id, EndReason("caller_hung_up"))
    return Response(status_code=204)
