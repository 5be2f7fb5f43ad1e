"""Why calls end. A reason that is not listed here is the code of the error that closed the call."""

from typing import Literal, NamedTuple

from msgspec import Struct


class EndReason(Struct, frozen=True, array_like=True):
    """Why a call is hung up, as its record says it, and where a phone's caller is put through to."""

    code: str = "hangup"
    transfer_to: str = ""


# From `stayline sessions close`.
TERMINATED = EndReason("session_terminated")


class EndReasonInfo(NamedTuple):
    ended_by: Literal["caller", "backend", "agent", "server"]
    is_failure: bool = False


END_REASONS = {
    "caller_hung_up": EndReasonInfo("caller"),
    "caller_lost": EndReasonInfo("caller"),
    "hangup": EndReasonInfo("backend"),
    "transferred": EndReasonInfo("backend"),
    "agent_hung_up": EndReasonInfo("agent"),
    "agent_transferred": EndReasonInfo("agent"),
    "caller_silent": EndReasonInfo("server"),
    "session_idle": EndReasonInfo("server"),
    "session_expired": EndReasonInfo("server"),
    "call_too_long": EndReasonInfo("server"),
    "agent_not_public": EndReasonInfo("server"),
    "session_terminated": EndReasonInfo("server"),
    "busy": EndReasonInfo("caller"),
    "no_answer": EndReasonInfo("caller"),
    "voicemail_left": EndReasonInfo("agent"),
    "machine_answered": EndReasonInfo("agent"),
    "dial_failed": EndReasonInfo("server", is_failure=True),
    "stream_failed": EndReasonInfo("server", is_failure=True),
    "worker_unavailable": EndReasonInfo("server", is_failure=True),
}


def about(end_reason: str) -> EndReasonInfo:
    return END_REASONS.get(end_reason, EndReasonInfo("server", is_failure=True))
