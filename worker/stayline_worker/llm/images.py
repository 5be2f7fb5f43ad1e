"""Which of a call's images a model is shown, and what it is told in the place of the others."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from stayline.chat_messages import as_parts
from stayline.domain.validation import Json
from stayline_worker.engine import Image, Message, Request

# A model that is asked about a picture which it has not been given makes one up.
_UNSEEN_UPLOAD = '(A picture was sent here, but you cannot see it. If asked about it, say: "Sorry, I cannot see it.")'
_UNSEEN_FRAME = "(You cannot see the user's camera or screen. Never guess what it shows. If asked, say so.)"


def images_in(messages: Sequence[Message]) -> list[Image]:
    return [image for message in messages for image in message.images]


def open_turn(messages: Sequence[Message]) -> Sequence[Message]:
    """The messages since the assistant last spoke or called a tool."""
    replies = (at for at, each in enumerate(messages, 1) if each.role == "assistant" and (each.text or each.calls))
    return messages[max(replies, default=0) :]


def has_upload(message: Message) -> bool:
    """Whether it has a picture that was sent on purpose, and so asks for an answer even without words."""
    return any(not image.is_frame for image in message.images)


def without_images(call: Request) -> Request:
    return replace(call, messages=[replace(each, images=()) for each in call.messages], next_images=())


def without_frames(call: Request) -> Request:
    uploads = (tuple(image for image in each.images if not image.is_frame) for each in call.messages)
    messages = [replace(each, images=own) for each, own in zip(call.messages, uploads, strict=True)]
    return replace(call, messages=messages, next_images=())


def within_limit(call: Request, limit: int) -> Request:
    """For a model that takes only so many images. It is told of the others that it cannot see them.

    What has just been sent goes first, then the camera's frame, then earlier uploads from the newest.
    """
    turn_start = len(call.messages) - len(open_turn(call.messages))
    ranked = sorted(
        (at >= turn_start and not image.is_frame, image.is_frame, at, index)
        for at, message in enumerate(call.messages)
        for index, image in enumerate(message.images)
    )
    hidden = [rank[2:] for rank in ranked[: max(len(ranked) - limit, 0)]]
    messages = [_hiding(each, [index for its, index in hidden if its == at]) for at, each in enumerate(call.messages)]
    return replace(call, messages=messages)


def _hiding(message: Message, hidden: Collection[int]) -> Message:
    if not hidden:
        return message
    note = _UNSEEN_FRAME if all(message.images[index].is_frame for index in hidden) else _UNSEEN_UPLOAD
    text, typed = (f"{note}\n{words}".strip() for words in (message.text, message.typed))
    shown = tuple(image for index, image in enumerate(message.images) if index not in hidden)
    return replace(message, text=text, typed=typed, images=shown)


def with_images_unseen(message: Json) -> Json:
    """A job's chat message, for a model that takes no images."""
    if isinstance(message["content"], str):
        return message
    texts = (part.get("text", _UNSEEN_UPLOAD) for part in as_parts(message["content"]))
    return message | {"content": "\n".join(dict.fromkeys(texts))}
