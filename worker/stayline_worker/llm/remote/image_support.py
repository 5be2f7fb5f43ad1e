"""How many images a chat server takes in one prompt, as its refusals tell. A call then goes on with fewer, or none."""

import math
import re
import time

from stayline.domain.limits import MAX_IMAGES
from stayline_worker.engine import Notice, Problem, Request
from stayline_worker.inference.server_errors import ModelServerError
from stayline_worker.llm.images import images_in, open_turn

# How vLLM, llama.cpp, Ollama, LM Studio, OpenAI and OpenRouter say that a model takes no images.
_BLIND = re.compile(
    r"(?i)not a multimodal model|image input is not supported|data required for image input"
    r"|does not support (image|multimodal|vision)|only supported by certain models|that support image input"
)
# How vLLM and Groq state their limit, and how Ollama does for a model that takes one image.
_AT_MOST = re.compile(r"(?i)(?:at most|up to) (\d{1,3}) image")
_ONLY_ONE = re.compile(r"(?i)only supports (one|a single) image")
# An operator may give the server another model, or other flags.
_REMEMBERED_S = 300.0


def stated_limit(error: ModelServerError) -> int | None:
    if stated := _AT_MOST.search(str(error)):
        return int(stated[1])
    return 0 if _BLIND.search(str(error)) else 1 if _ONLY_ONE.search(str(error)) else None


def limit_to_try(error: ModelServerError, sent: int) -> int | None:
    """After a request with so many images has failed. None if they cannot be the cause."""
    is_too_long = error.problem.code == "context_length_exceeded"
    if not (sent and (is_too_long or error.param is not None or error.status in (404, 415, 500, 501))):
        return None
    if (stated := stated_limit(error)) is not None and stated < sent:
        return stated
    return 1 if sent > 1 else 0


class ImageLimit:
    """Spares later requests a refusal. Nothing is learnt until fewer images have helped, so no client can forge one."""

    def __init__(self) -> None:
        self._limit, self._cause, self._until = MAX_IMAGES, "", -math.inf

    def current(self) -> tuple[int, str]:
        """The limit, and the server's words for it."""
        return (self._limit, self._cause) if time.monotonic() < self._until else (MAX_IMAGES, "")

    def learn(self, error: ModelServerError) -> None:
        if (stated := stated_limit(error)) is not None:
            self._limit, self._cause, self._until = stated, str(error), time.monotonic() + _REMEMBERED_S


def notices(asked: Request, sent: Request, cause: str) -> list[Notice]:
    """What the client is told of this turn's images that the model was not given. Earlier turns' have been told."""
    wanted, given = (images_in(open_turn(call.messages)) for call in (asked, sent))
    if not (lost := [image for image in wanted if image not in given]):
        return []
    is_camera = all(image.is_frame for image in lost)
    what = "the camera's frame" if is_camera else "an image" if len(lost) == 1 else f"{len(lost)} images"
    message = f"The model answers without {what}, which its server does not take: {cause}"
    return [Notice(Problem("invalid_input_modality", message, param="video_frames" if is_camera else "item.content"))]
