"""The WebSocket routes. They read the upgrade request into a `ConnectRequest`, and hand the socket to the bridge."""

from functools import partial

from fastapi import FastAPI, WebSocket

from stayline.dialects import BETA, FLAT, OMNI, REALTIME, Dialect
from stayline.domain.errors import CallError, Problem, SessionGoneError, StoreError
from stayline.store import overview
from stayline_gateway.auth.access import Access, Grant, key_in
from stayline_gateway.bridge.context import GatewayContext
from stayline_gateway.bridge.request import ConnectRequest
from stayline_gateway.bridge.serve import serve_call
from stayline_gateway.http.errors import error_response
from stayline_gateway.http.routing import REQUEST_WAIT_S
from stayline_gateway.store_errors import problem_of, store_deadline
from stayline_gateway.transports.websocket.transport import WebSocketTransport

# A browser cannot set a WebSocket's headers, so OpenAI's clients send these subprotocols in their place.
_KEY_SUBPROTOCOL, _BETA_SUBPROTOCOL = "openai-insecure-api-key.", "openai-beta.realtime-v1"
_BOOLEANS = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)
# Keys of `extra_body` that vllm-omni also takes from the URL.
_EXTRA_BODY_FLAGS = ("native_duplex", "minicpmo45_native_duplex")


def mount(app: FastAPI, context: GatewayContext) -> None:
    app.router.add_websocket_route("/v1/realtime", partial(_serve, context, None))
    app.router.add_websocket_route("/v1/duplex", partial(_serve, context, FLAT))


async def _serve(context: GatewayContext, dialect: Dialect | None, socket: WebSocket) -> None:
    try:
        context.access.check_origin(socket.headers)
        request = await _read_request(socket, dialect or _realtime_dialect(socket), context.access)
        # A resume needs no key, so a bad one is refused before the upgrade only if no resume can follow.
        if isinstance(request.grant, Problem) and request.resume_token is None and not request.client_speaks_first:
            raise CallError(request.grant)
        context.drain.raise_if_started()
        if (call_id := socket.query_params.get("call_id")) is not None:
            raise CallError(await _why_not_joined(context, call_id, request.grant))
    except CallError as error:
        await socket.send_denial_response(error_response(error.problem))
        return
    await socket.accept("realtime" if "realtime" in socket.scope["subprotocols"] else None)
    await serve_call(WebSocketTransport(socket), context, request)


async def _why_not_joined(context: GatewayContext, call_id: str, grant: Grant | Problem) -> Problem:
    """`call_id` asks to join a call, so it must never open one. Another tenant's call counts as none."""
    if isinstance(grant, Problem):
        return grant
    try:
        async with store_deadline(REQUEST_WAIT_S):
            identity = await overview.inspect(context.store, call_id)
        if identity.tenant == grant.tenant and not identity.closed:
            return Problem("unsupported_parameter", "A call cannot be joined, only resumed.", param="call_id")
    except SessionGoneError:
        pass
    except StoreError as error:
        return problem_of(error)
    return Problem("call_not_found", "There is no such call.", param="call_id")


def _realtime_dialect(socket: WebSocket) -> Dialect:
    """Which of the three dialects of `/v1/realtime` the client asks for."""
    if _flag(socket, "duplex"):
        return OMNI
    by_header = any("realtime=v1" in value for value in socket.headers.getlist("openai-beta"))
    return BETA if by_header or _BETA_SUBPROTOCOL in socket.scope["subprotocols"] else REALTIME


async def _read_request(socket: WebSocket, dialect: Dialect, access: Access) -> ConnectRequest:
    query = socket.query_params
    offered = next((name for name in socket.scope["subprotocols"] if name.startswith(_KEY_SUBPROTOCOL)), "")
    key = key_in(socket.headers) or offered.removeprefix(_KEY_SUBPROTOCOL) or query.get("api_key", "")
    awaits_settings = dialect is FLAT or (dialect is OMNI and "model" not in query)
    return ConnectRequest(
        dialect,
        await access.grant(key),
        resume_token=query.get("resume_token"),
        last_seq=query.get("last_seq", 0),
        client_speaks_first=awaits_settings or _flag(socket, "resume") or _flag(socket, "autostart") is False,
        wants_input_acks=_flag(socket, "input_acks") is True,
        model=query.get("model", ""),
        transcription_only=query.get("intent") == "transcription",
        extra_body={name: value for name in _EXTRA_BODY_FLAGS if (value := _flag(socket, name)) is not None},
    )


def _flag(socket: WebSocket, name: str) -> bool | None:
    return _BOOLEANS.get(socket.query_params.get(name, "").strip().lower())
