"""Each reason for which a gateway ends a socket: the error that the client gets, and the close code."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from stayline.domain.errors import (
    CallError,
    CloseCode,
    FencedError,
    MovedError,
    NewerFormatError,
    Problem,
    SessionGoneError,
    StoreError,
    StoreFullError,
)
from stayline.domain.limits import REDIS_OUTAGE_WAIT_S, WORKER_WAIT_S

log = logging.getLogger(__name__)


def bad_handshake(code: str, message: str, param: str | None = None) -> CallError:
    return CallError(Problem(code, message, param=param), CloseCode.BAD_HANDSHAKE)


def no_room(message: str) -> CallError:
    return CallError(Problem("resource_exhausted", message, "rate_limit_error"), CloseCode.TRY_LATER)


def bad_token() -> CallError:
    problem = Problem("invalid_resume_token", "This resume token is not valid.", param="resume_token")
    return CallError(problem, CloseCode.BAD_TOKEN)


def expired() -> CallError:
    problem = Problem("session_resume_expired", "The session has ended or expired: start a new one.")
    return CallError(problem, CloseCode.EXPIRED)


def conflict(message: str, param: str | None = None) -> CallError:
    return CallError(Problem("session_resume_conflict", message, param=param), CloseCode.CONFLICT)


def no_worker() -> CallError:
    message = f"No worker has taken up this session for {WORKER_WAIT_S:.0f} s. It can still be resumed."
    return CallError(Problem("worker_unavailable", message, "server_error"), CloseCode.TRY_LATER)


def internal() -> CallError:
    problem = Problem("internal_error", "The gateway failed. The session can be resumed.", "server_error")
    return CallError(problem, CloseCode.TRY_LATER)


def from_store(error: StoreError) -> CallError:
    match error:
        case SessionGoneError():
            return expired()
        case NewerFormatError():
            log.warning("A client asked for something that is stored in a newer format: upgrade this gateway")
            return CallError(error.problem, CloseCode.TRY_LATER)
        case FencedError():
            problem = Problem("session_replaced", "The session was resumed on another socket.")
            return CallError(problem, CloseCode.CONFLICT)
        case MovedError():
            problem = Problem("store_failover", "Redis failed over: resume the session.", "server_error")
            return CallError(problem, CloseCode.GO_ELSEWHERE)
        case StoreFullError():
            return CallError(Problem("store_full", "Redis is out of memory.", "server_error"), CloseCode.TRY_LATER)
        case _:
            log.error("Redis refused an operation: %s", error)
            return internal()


@asynccontextmanager
async def store_deadline(wait_s: float = REDIS_OUTAGE_WAIT_S) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(wait_s):
            yield
    except TimeoutError:
        problem = Problem("store_unavailable", f"Redis has not answered for {wait_s:.0f} s.", "server_error")
        raise CallError(problem, CloseCode.TRY_LATER) from None
