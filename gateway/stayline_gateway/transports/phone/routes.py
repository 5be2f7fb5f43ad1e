"""Each carrier's two routes: its webhook and a call's stream. A carrier without credentials has neither."""

import asyncio
import contextlib
import logging
from collections.abc import Sequence
from functools import partial

from fastapi import FastAPI, Request, Response, WebSocket
from starlette.requests import ClientDisconnect

from stayline.dialects import REALTIME
from stayline.domain.errors import CallError, FencedError, Problem, Refusal, SessionGoneError, StoreError
from stayline.runtime.tasks import Background
from stayline.store.calls.attachment import Receipt
from stayline.store.calls.phone_calls import PhoneCall, PhoneCallState
from stayline_gateway import metrics
from stayline_gateway.bridge.request import ConnectRequest
from stayline_gateway.bridge.serve import serve_call
from stayline_gateway.bridge.transport import Disconnected
from stayline_gateway.http.errors import error_response, status_of
from stayline_gateway.store_errors import problem_of, store_deadline
from stayline_gateway.transports.phone import briefings
from stayline_gateway.transports.phone.carrier import Carrier
from stayline_gateway.transports.phone.router import CallRouter
from stayline_gateway.transports.phone.transport import PhoneTransport

log = logging.getLogger(__name__)

_WRONG_TICKET = Problem("invalid_ticket", "That is no call's ticket, or it has been used.")
_STORE_WAIT_S = 5.0


def mount(app: FastAPI, router: CallRouter, carriers: Sequence[Carrier]) -> None:
    for carrier in carriers:
        app.add_route(f"/v1/phone/{carrier.name}", partial(_answer, router, carrier), ["POST"])
        app.router.add_websocket_route(f"/v1/phone/{carrier.name}/stream", partial(_stream, router, carrier))
    if carriers:
        app.add_route(briefings.ROUTE, partial(briefings.serve, router.context.store), ["GET"])


async def _answer(router: CallRouter, carrier: Carrier, http: Request) -> Response:
    """A gateway that drains still answers, and waits for a call that rings, since an error would end the call."""
    router.context.drain.track_current_task()
    try:
        webhook = await carrier.read_webhook(http)
    except (CallError, Refusal) as error:
        _note_refusal(carrier, error.problem)
        return carrier.refuse(error.problem, status_of(error.problem))
    except ClientDisconnect:
        return Response(status_code=400)
    return carrier.respond(await router.next_step(webhook, carrier.max_ring_s), webhook, http)


async def _stream(router: CallRouter, carrier: Carrier, socket: WebSocket) -> None:
    context = router.context
    try:
        stream = carrier.open_stream(socket)
        context.drain.raise_if_started()
    except CallError as error:
        await socket.send_denial_response(error_response(error.problem))
        return
    await socket.accept(carrier.subprotocol if carrier.subprotocol in socket.scope["subprotocols"] else None)
    transport = PhoneTransport(socket, stream)
    try:
        phone_call, state = await _redeem(router, await transport.read_ticket())
    except (CallError, Refusal, StoreError) as error:
        _note_refusal(carrier, problem := problem_of(error))
        await transport.close(problem)
        return
    except Disconnected:
        return
    await transport.follow(phone_call)
    async with Background() as background:
        background.spawn(transport.play())
        request = ConnectRequest(
            REALTIME,
            _WRONG_TICKET,
            phone_call_id=phone_call.call_id,
            playout=transport.playout,
            on_receipt=partial(_end_for_action, state.action),
        )
        await serve_call(transport, context, request)
    # Without a worker, a new stream would only wait again.
    if isinstance(transport.ending, Problem) and transport.ending.code == "worker_unavailable":
        with contextlib.suppress(TimeoutError, StoreError):
            await asyncio.wait_for(router.give_up(phone_call, transport.ending.code), _STORE_WAIT_S)


def _end_for_action(last_taken: int, receipt: Receipt) -> None:
    """A carrier can take an action only between two streams."""
    if receipt.carrier_action > last_taken:
        raise Disconnected("its carrier has an action to take")


async def _redeem(router: CallRouter, ticket: str) -> tuple[PhoneCall, PhoneCallState]:
    call_id, _, secret = ticket.partition(".")
    try:
        async with store_deadline(_STORE_WAIT_S):
            phone_call = PhoneCall.of_call(router.context.store, call_id)
            return phone_call, await phone_call.redeem(secret)
    except (FencedError, SessionGoneError):
        raise CallError(_WRONG_TICKET) from None


def _note_refusal(carrier: Carrier, problem: Problem) -> None:
    log.warning("Refused what claims to be %s: %s", carrier.name, problem.message)
    metrics.ERRORS.labels(problem.code).inc()
