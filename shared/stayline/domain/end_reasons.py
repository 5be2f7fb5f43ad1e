"""Why calls end. A reason that is not listed here is the code of the error that closed the call."""

from typing import Literal, NamedTuple


class EndReason(NamedTuple):
    ended_by: Literal["caller", "backend", "agent", "server"]
    is_failure: bool = False


END_REASONS = {
    "caller_hung_up": EndReason("caller"),
    "caller_lost": EndReason("caller"),
    "hangup": EndReason("backend"),
    "transferred": EndReason("backend"),
    "agent_hung_up": EndReason("agent"),
    "agent_transferred": EndReason("agent"),
    "caller_silent": EndReason("server"),
    "session_idle": EndReason("server"),
    "session_expired": EndReason("server"),
    "session_terminated": EndReason("server"),
    "stream_failed": EndReason("server", is_failure=True),
    "worker_unavailable": EndReason("server", is_failure=True),
}


def about(end_reason: str) -> EndReason:
    return END_REASONS.get(end_reason, EndReason("server", is_failure=True))
