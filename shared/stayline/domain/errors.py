"""Every exception that Stayline raises on purpose.

StaylineError
├── StartupError          a command cannot do its job, for a reason the operator can fix
├── Refusal               a client's mistake: it becomes an `error` event, and the call goes on
├── CallError             the socket or the call is over
└── StoreError            Redis refused an operation
    ├── StoreFullError    it is out of memory
    ├── SessionGoneError  the session has expired or was deleted
    ├── FencedError       another gateway or worker has taken the session
    │   └── NewerFormatError  it is a newer Stayline's, and this one must not touch it
    └── MovedError        the session is on another Redis now, and must be read again
"""

import enum
from typing import Literal

import msgspec


class Problem(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a client is told about a failure. The fields are those of OpenAI's error object."""

    code: str
    message: str
    type: Literal["invalid_request_error", "rate_limit_error", "server_error"] = "invalid_request_error"
    param: str | None = None
    event_id: str | None = None


class CloseCode(enum.IntEnum):
    """Why the server closed a socket. The `openai` SDK reconnects after 1012 and 1013, never after 4xxx."""

    NORMAL = 1000
    GO_ELSEWHERE = 1012
    TRY_LATER = 1013
    BAD_HANDSHAKE = 4400
    BAD_TOKEN = 4401
    EXPIRED = 4404
    CONFLICT = 4409
    FAILED = 4500


class StaylineError(Exception):
    """The root of the tree."""


class StartupError(StaylineError):
    """The message is one sentence, shown without a traceback."""


class Refusal(StaylineError):
    def __init__(self, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.problem = Problem(code, message, param=param)


def of_crash(error: BaseException) -> Problem:
    """For an exception that an engine did not mean to raise. Its message may hold a secret, so it is left out."""
    return Problem("engine_error", f"The engine failed with {type(error).__name__}.", "server_error")


def of_event(refusal: Refusal, event_id: str | None) -> Problem:
    return msgspec.structs.replace(refusal.problem, event_id=event_id)


class CallError(StaylineError):
    def __init__(self, problem: Problem, close_code: int | None = None) -> None:
        super().__init__(f"{problem.message} ({problem.code})")
        self.problem = problem
        self.close_code = close_code

    @property
    def code(self) -> str:
        return self.problem.code


class StoreError(StaylineError):
    pass


class StoreFullError(StoreError):
    pass


class SessionGoneError(StoreError):
    pass


class FencedError(StoreError):
    pass


class NewerFormatError(FencedError):
    problem = Problem("newer_format", "A newer Stayline has stored this, and this one cannot read it.", "server_error")


class MovedError(StoreError):
    pass
