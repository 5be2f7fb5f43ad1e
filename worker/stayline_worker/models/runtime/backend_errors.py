"""The errors of an OpenAI-compatible server: what the client is told, and whether another try can help."""

from stayline_worker.engine import EngineError

# How OpenAI, vLLM and llama.cpp say that a request does not fit the model's context.
_TOO_LONG = ("context_length_exceeded", "maximum context length", "maximum model length", "exceed_context_size")


class BackendError(EngineError):
    status: int | None = None
    retry_after_s = 0.0
    # Set if the server found fault with the request: to the field that it named, or to "".
    param: str | None = None

    def __init__(self, code: str, message: str, *, transient: bool = False) -> None:
        super().__init__(code, message)
        self.transient = transient


def parse_error(body: object, api_key: str | None, status: int | None = None) -> BackendError:
    """`api_key` is removed from the message. An error within a stream has its status in its JSON, if anywhere."""
    error = body.get("error", body) if isinstance(body, dict) else None
    fields = error if isinstance(error, dict) else {"message": error}
    if status is None:
        status = inner if isinstance(inner := fields.get("code"), int) else 500
    if status in (401, 403):
        return BackendError("backend_unauthorized", "The model's server refuses this worker's key.")
    message = str(fields.get("message") or fields.get("detail") or f"Chat request failed with status {status}.")
    message = (message.replace(api_key, "…") if api_key else message)[:500]
    kind = fields.get("type")
    code = kind if isinstance(kind, str) and kind.isidentifier() and len(kind) < 64 else "chat_error"
    if any(phrase in f"{fields.get('code')} {kind} {message}".lower() for phrase in _TOO_LONG):
        return BackendError("context_length_exceeded", message)
    failure = BackendError(code, message, transient=status in (408, 429) or status >= 500)
    if status in (400, 413, 422):
        failure.param = str(fields.get("param") or "")
    return failure
