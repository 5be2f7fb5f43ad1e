"""Asks a sidecar which model it serves, when a worker starts."""

import httpx2

from stayline.runtime.urls import http_base
from stayline_worker.engine import EngineError, StartupError
from stayline_worker.engines.sidecar.models import KNOWN, DuplexModel, model_of
from stayline_worker.engines.sidecar.sidecar_socket import SessionRefused, SidecarSocket, socket_url, with_retries

# Every plugin accepts these. Nemotron's wants one of two flags for full duplex, and Qwen's refuses the other.
_SETTINGS = {"modalities": ["text"], "turn_detection": None, "extra_body": {"full_duplex": True}}


async def discover(url: str) -> DuplexModel:
    """The sidecar reports its capabilities only to a session, so this opens one for a moment."""

    async def ask() -> DuplexModel:
        try:
            socket = await SidecarSocket.open(socket_url(url), _SETTINGS)
        except SessionRefused as refusal:
            # A worker must be able to start beside a call that has the sidecar's only place, and take that call over.
            if refusal.is_full and (model := await _by_checkpoint(url)):
                return model
            raise
        await socket.end()
        return model_of(socket.session)

    try:
        return await with_retries(ask)
    except EngineError as error:
        raise StartupError(f"{error.problem.message} Check --sidecar-url.") from None
    except (SessionRefused, ValueError) as error:
        hint = " Give it a --deploy-config with 'session_mode: duplex'." if _is_not_duplex(error) else ""
        raise StartupError(f"The server at --sidecar-url cannot serve calls: {error}.{hint}") from None


def _is_not_duplex(error: Exception) -> bool:
    return isinstance(error, SessionRefused) and error.code == "unsupported"


async def _by_checkpoint(url: str) -> DuplexModel | None:
    base = http_base(url)
    try:
        async with httpx2.AsyncClient(trust_env=False) as client:
            listed = await client.get(base._replace(path=f"{base.path.removesuffix('/v1')}/v1/models").geturl())
    except httpx2.HTTPError:
        return None
    return next((model for model in KNOWN if model.checkpoint in listed.text.lower()), None)
