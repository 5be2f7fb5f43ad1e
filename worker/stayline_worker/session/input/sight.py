"""Images that come in: those of a client's messages, and the frames of a camera or a shared screen.

The latest frame is the *view*. The caller's next turn takes it, so the conversation has one frame for a turn at most.
An engine that streams is given every image as well, with the audio that it came with.
"""

from collections.abc import Sequence
from typing import TypeVar

from msgspec.structs import replace

from stayline.audio import SAMPLES_PER_MS
from stayline.domain import commands
from stayline.domain.errors import Problem, Refusal
from stayline.domain.items import FramesWanted, Image, Item, MessageItem, Reference
from stayline.domain.limits import MAX_UNFED_IMAGES, MAX_VIEW_AGE_MS
from stayline_worker.session.output.tools import runs
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.snapshot import PlacedImage

T = TypeVar("T", bound=Item | Reference)

_CANNOT_SEE = "This session's model cannot see, so it takes no {}. The server needs a vision model for that."


def can_see(data: SessionData) -> bool:
    return data.config.capabilities.sees_images and data.config.kind == "realtime"


def frames_wanted(data: SessionData) -> FramesWanted:
    if not can_see(data):
        return FramesWanted.NEVER
    return FramesWanted.NOW if data.config.streaming or data.state.open_turn.speech else FramesWanted.WITH_TURNS


def receive_frame(data: SessionData, command: commands.ShowFrame) -> None:
    if not can_see(data):
        data.refuse_video(Problem("invalid_input_modality", _CANNOT_SEE.format("video"), param="video_frames"))
        return
    if runs.awaited_secret(data):  # A shared screen may show the keys.
        return
    frames = [data.images.hold(frame) for frame in (command.image, command.stacked) if frame]
    if not _is_view_settled(data):
        data.documents.view = PlacedImage(data.input_buffer.end, frames[0])
    _queue(data, frames)


def clear_view(data: SessionData) -> None:
    if not _is_view_of_speech(data):
        data.documents.view = None


def _is_view_of_speech(data: SessionData) -> bool:
    turn, view = data.state.open_turn, data.documents.view
    return bool(turn.speech and view and view.position >= turn.open_start)


def _is_view_settled(data: SessionData) -> bool:
    """What is shown after the caller's last word is not what they spoke of, and would void a reply begun early."""
    speech = data.state.open_turn.speech
    return bool(speech and speech.quiet_since is not None) and _is_view_of_speech(data)


def view_for(data: SessionData, start: int) -> tuple[Image, ...]:
    """The frame for a turn that begins at that position, if there is one."""
    view = data.documents.view
    return (view.image,) if view and view.position >= start - MAX_VIEW_AGE_MS * SAMPLES_PER_MS else ()


def with_view(data: SessionData, turn: MessageItem, start: int) -> MessageItem:
    """The frame comes last, so that the other parts keep the `content_index` that clients expect."""
    frames, data.documents.view = view_for(data, start), None
    _record(data, frames)
    return replace(turn, content=(*turn.content, *frames))


def take_in(data: SessionData, item: T, param: str) -> T:
    """An item of a client's, without the bytes of its images. The session holds those from now on."""
    if isinstance(item, MessageItem) and item.images and not can_see(data):
        raise Refusal("invalid_input_modality", _CANNOT_SEE.format("images"), param)
    return data.images.hold_in(item)


def note_uploads(data: SessionData, images: Sequence[Image]) -> None:
    """These are about to join the conversation."""
    waiting = sum(not each.image.is_frame for each in data.documents.unfed_images)
    if waiting + len(images) > MAX_UNFED_IMAGES:
        message = f"At most {MAX_UNFED_IMAGES} images can wait for audio: a model that streams sees only as it hears."
        raise Refusal("input_backpressure", message, "item.content")
    _record(data, images)
    _queue(data, images)


def _record(data: SessionData, images: Sequence[Image]) -> None:
    if data.state.recording and not data.state.recording.is_paused:
        data.images.record(images)


# For an engine that streams


def _queue(data: SessionData, images: Sequence[Image]) -> None:
    """Past the limit, the oldest frames make room."""
    if data.config.streaming:
        unfed = [*data.documents.unfed_images, *(PlacedImage(data.input_buffer.end, image) for image in images)]
        while len(unfed) > MAX_UNFED_IMAGES:
            unfed.remove(next(each for each in unfed if each.image.is_frame))
        data.documents.unfed_images = tuple(unfed)


def unfed_before(data: SessionData, position: int) -> list[PlacedImage]:
    return [each for each in data.documents.unfed_images if each.position < position]


def note_fed(data: SessionData, fed: Sequence[PlacedImage]) -> None:
    data.documents.unfed_images = tuple(each for each in data.documents.unfed_images if each not in fed)
