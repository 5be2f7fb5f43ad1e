"""The images of a prompt, for a local model that takes them. Each is prepared and encoded once for a call."""

import hashlib
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from stayline import images
from stayline.chat_messages import Content, as_parts, bytes_at, image_urls
from stayline.domain.limits import MAX_IMAGE_SIDE, MAX_IMAGES, MIB
from stayline.domain.validation import Json
from stayline_worker.engine import Refusal
from stayline_worker.llm.local.network.eager import Eager
from stayline_worker.llm.local.network.stepwise import Stepwise

_TTL_S = 300
_CACHE_BYTES = 256 * MIB
_MIN_SIDE, _MAX_ASPECT = 32, 20


class PromptImage:
    """One image as a model reads it. Everything here blocks."""

    def __init__(self, network: Eager, processor: Any, url: str, max_side: int) -> None:
        picture = images.decode(bytes_at(url), "input", max_side)
        # Processors fail at a sliver, and such an image would stay in its call's history.
        shortest = max(max(picture.size) // _MAX_ASPECT, _MIN_SIDE)
        picture = picture.resize((max(picture.width, shortest), max(picture.height, shortest)))
        # An image is one tile: on a CPU each takes a second or two.
        whole = {"do_image_splitting": False} if hasattr(processor.image_processor, "do_image_splitting") else {}
        # What a chat template writes for an image, and the tokens that the processor puts in its place.
        self.placeholder = str(processor.image_token)
        made = processor(
            text=self.placeholder, images=[picture], add_special_tokens=False, return_tensors="pt", **whole
        )
        expanded = made["input_ids"][0].tolist()
        self.text: str = processor.tokenizer.decode(expanded, clean_up_tokenization_spaces=False)
        own = [at for at, token in enumerate(expanded) if token == network.image_token]
        span = slice(own[0], own[-1] + 1)
        # Of those, the ones that are read together with the image.
        self.tokens: list[int] = expanded[span]
        # All images have the same tokens. So that a prompt cache tells them apart, a prompt has this in their place.
        self.key = -1 - int.from_bytes(_digest(url, max_side))
        self.inputs: dict[str, Any] = {
            name: value[:, span] if name.endswith("token_type_ids") else value
            for name, value in made.items()
            if name not in ("input_ids", "attention_mask")
        }
        self.nbytes = sum(each.nbytes for each in self.inputs.values() if isinstance(each, torch.Tensor))
        self._encoding: Stepwise[Json] | None = Stepwise(partial(network.encode_image, self.inputs))

    @property
    def is_encoded(self) -> bool:
        return self._encoding is None

    def encode(self) -> None:
        """Take one step of the model's image encoder."""
        if self._encoding and (encoded := self._encoding.step()):
            self.inputs, self._encoding = encoded, None


# By their data URLs.
PromptImages = Mapping[str, PromptImage]


class ImageCache:
    """No call gets another's images, or it could tell from the latency what that one has shown."""

    def __init__(self, network: Eager, processor: Any) -> None:
        network.encode_in_steps()
        self._prepare = partial(PromptImage, network, processor)
        # Each with the time of its last use, oldest first.
        self._kept: dict[tuple[str, bytes], tuple[PromptImage, float]] = {}
        self._lock = threading.Lock()

    def prepared(self, messages: Sequence[Json], conversation_id: str, max_side: int = MAX_IMAGE_SIDE) -> PromptImages:
        """Without a conversation, nothing is kept. Blocks, on any thread."""
        if len(urls := image_urls(messages)) > MAX_IMAGES and not conversation_id:
            message = f"A local model takes {MAX_IMAGES} images, and there are {len(urls)}."
            raise Refusal("invalid_value", message, "input")
        return {url: self._one(url, conversation_id, max_side) for url in dict.fromkeys(urls)}

    def _one(self, url: str, conversation_id: str, max_side: int) -> PromptImage:
        key = (conversation_id, _digest(url, max_side))
        image = kept[0] if (kept := self._kept.get(key)) else self._prepare(url, max_side)
        with self._lock:
            now = time.monotonic()
            if conversation_id:
                image = self._kept.pop(key, (image, now))[0]
                self._kept[key] = (image, now)
            total_bytes = sum(other.nbytes for other, _ in self._kept.values())
            for other_key, (other, used_at) in list(self._kept.items()):
                if total_bytes <= _CACHE_BYTES and now - used_at < _TTL_S:
                    break
                total_bytes -= other.nbytes
                del self._kept[other_key]
        return image


def _digest(url: str, max_side: int) -> bytes:
    return hashlib.sha256(f"{max_side} {url}".encode()).digest()


def text_of(content: Content) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def with_text(content: Content, change: Callable[[str], str]) -> Content:
    if isinstance(content, str):
        return change(content)
    return [part | {"text": change(part["text"])} if "text" in part else part for part in content]


def for_template(message: Json) -> Json:
    """With its content as the list of parts that a processor's template wants."""
    parts = as_parts(message["content"])
    return message | {"content": [{"type": "image"} if "image_url" in part else part for part in parts]}


def tokens_of(text: str, shown: Sequence[PromptImage], encode: Callable[[str], list[int]]) -> list[int]:
    """The prompt for a template's `text`, with the `key` of each image at that image's positions."""
    if not shown:
        return encode(text)
    first, *rests = text.split(shown[0].placeholder)
    tokens, end = encode(first + "".join(image.text + rest for image, rest in zip(shown, rests, strict=True))), 0
    for image in shown:
        start = tokens.index(image.tokens[0], end)
        end = start + len(image.tokens)
        tokens[start:end] = [image.key] * len(image.tokens)
    return tokens
