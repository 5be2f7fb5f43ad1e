"""HTTP errors in OpenAI's shape."""

import msgspec
from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from stayline.domain.errors import Problem
from stayline_gateway import metrics

_CODES_BY_STATUS = {
    401: "invalid_api_key invalid_resume_token",
    403: "origin_not_allowed host_not_allowed invalid_signature insufficient_permissions tool_not_allowed "
    "agent_not_public proxy_not_trusted number_not_allowed",
    404: "response_not_found item_not_found model_not_found call_not_found recording_not_found agent_not_found "
    "image_not_found",
    408: "request_timeout",
    409: "call_in_progress call_not_ringing call_not_answered call_ended session_resume_conflict "
    "version_in_use no_candidate no_earlier_version too_many_agents idempotency_conflict",
    410: "session_resume_expired",
    413: "request_too_large",
    416: "invalid_range",
    424: "dial_failed",
    429: "too_many_responses too_many_readers too_many_sessions rate_limit_exceeded resource_exhausted "
    "too_many_calls hourly_limit_reached agent_busy",
    501: "responses_unsupported audio_unsupported webrtc_unsupported dialing_unsupported",
    503: "draining gateway_full store_unavailable store_full newer_format worker_unavailable archive_unavailable "
    "recording_not_ready backend_unreachable backend_timeout tool_server_unavailable agent_unavailable",
}
# Any other code is 400 if the client is at fault, and otherwise 500.
_STATUSES = {code: status for status, codes in _CODES_BY_STATUS.items() for code in codes.split()}
NO_WORKER = Problem("worker_unavailable", "No worker is ready.", "server_error")


def error_fields(problem: Problem) -> dict[str, str | None]:
    return {name: value for name, value in msgspec.structs.asdict(problem).items() if name != "event_id"}


def error_response(problem: Problem, headers: dict[str, str] | None = None) -> JSONResponse:
    metrics.ERRORS.labels(problem.code).inc()
    return problem_response(problem, headers)


def problem_response(problem: Problem, headers: dict[str, str] | None = None) -> JSONResponse:
    """For a problem that has been counted already."""
    return JSONResponse({"error": error_fields(problem)}, status_of(problem), headers)


def status_of(problem: Problem) -> int:
    return _STATUSES.get(problem.code, 400 if problem.type == "invalid_request_error" else 500)


async def unrouted(request: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, HTTPException)
    problem = Problem("unknown_route", f"This server has no {request.method} for that path.")
    return JSONResponse({"error": error_fields(problem)}, error.status_code, error.headers)
