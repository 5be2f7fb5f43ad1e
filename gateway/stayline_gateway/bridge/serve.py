"""The bridge's entry point: serves one connection, from its handshake to its close."""

import contextlib
import logging
from collections.abc import Awaitable, Callable

from stayline.dialects import Dialect
from stayline.domain import events
from stayline.domain.end_reasons import EndReason
from stayline.domain.errors import CallError, Problem, Refusal, StoreError
from stayline.domain.validation import Json
from stayline.hang_up import hang_up
from stayline_gateway import metrics
from stayline_gateway.agents.service import AGENT_UNAVAILABLE
from stayline_gateway.auth.quota import CutOff
from stayline_gateway.bridge import sideband
from stayline_gateway.bridge.caller import CallerConnection
from stayline_gateway.bridge.context import GatewayContext
from stayline_gateway.bridge.handshake import AttachedCall, Handshake
from stayline_gateway.bridge.output.relay import SessionEnded
from stayline_gateway.bridge.request import ConnectRequest, JoinRequest
from stayline_gateway.bridge.transport import Disconnected, Ending, Transport, notify
from stayline_gateway.store_errors import INTERNAL_ERROR, problem_of, store_deadline

log = logging.getLogger(__name__)

# The messages of these name models, variables and other agents, of which the public is told nothing.
_FAULTS_OF_AN_AGENT = ("model_not_found", "missing_required_parameter", "invalid_value")


async def serve_call(transport: Transport, context: GatewayContext, request: ConnectRequest) -> None:
    """Open or resume a call, carry it, and close `transport`. A failure goes to the client and is not raised.

    Give it a task that ends with the connection: a gateway that drains waits for that task.
    """
    quota, call = request.quota or context.new_quota(), None

    async def carry() -> None:
        nonlocal call
        try:
            call = await Handshake(transport, context, request, quota).run()
            log.info("Call %s, in the %s dialect", "resumed" if call.attachments > 1 else "opened", call.dialect.name)
            with metrics.CALLS.track_inprogress():
                await CallerConnection(transport, context, call, request).run(
                    quota, input_acks=request.wants_input_acks
                )
        except SessionEnded:
            await quota.release()
            raise
        except CutOff as cut_off:
            async with store_deadline():
                await hang_up(context.store, None, cut_off.call_id, EndReason(cut_off.code))
            await quota.release()
            raise
        except (CallError, Refusal) as error:
            if not (quota.public_agent and error.problem.code in _FAULTS_OF_AN_AGENT):
                raise
            log.error("The public agent %s cannot take calls: %s", quota.public_agent, error.problem.message)
            raise CallError(AGENT_UNAVAILABLE) from None

    await _serve(transport, context, carry(), lambda problem: _error_event(problem, request.dialect, call))


async def serve_sideband(transport: Transport, context: GatewayContext, request: JoinRequest) -> None:
    """The same for a party that joins a call."""
    carrying = sideband.carry(transport, context, request)
    await _serve(transport, context, carrying, lambda problem: _error_event(problem, request.dialect, None))


async def _serve(
    transport: Transport, context: GatewayContext, carrying: Awaitable[None], describe: Callable[[Problem], Json]
) -> None:
    context.drain.track_current_task()
    reason: Ending | Problem = Ending.GATEWAY_DRAINING
    try:
        await carrying
    except Disconnected:
        reason = Ending.CLIENT_GONE
    except SessionEnded as ended:
        reason = ended.ending
    except (CallError, Refusal) as error:
        reason = error.problem
    except StoreError as error:
        reason = problem_of(error)
    except Exception:
        log.exception("A call failed")
        reason = INTERNAL_ERROR
    if isinstance(reason, Problem):
        metrics.ERRORS.labels(reason.code).inc()
        log.info("Connection closed: %s", reason.code)
        with contextlib.suppress(Disconnected):
            await notify(transport, describe(reason))
    await transport.close(reason)


def _error_event(problem: Problem, asked_for: Dialect, call: AttachedCall | None) -> Json:
    dialect, session_id = (call.dialect, call.attachment.session_id) if call else (asked_for, "")
    if call and dialect.native_resume and problem.code == "session_replaced":
        return {"type": "session.replaced", "session_id": session_id, "attachment_generation": call.attachments}
    (error,) = dialect.encoder(session_id).encode(events.Error(problem))
    error.pop("epoch", None)  # The duplex dialects put the epoch in errors, but only the worker is sure of it.
    return error
