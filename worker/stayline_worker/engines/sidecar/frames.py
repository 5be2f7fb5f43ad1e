"""Chooses the images that go with each unit of a native model's audio, as `video_frames`."""

import base64
from collections.abc import Sequence

from stayline.domain.limits import MAX_UNFED_IMAGES
from stayline_worker.engine import Image, Unit

# The sidecar takes no more with one unit. It queues what comes faster than its units, and would show it ever later.
_PER_UNIT = 2
# The sidecar takes 4,000,000 characters of base64.
_MAX_BYTES = 3_000_000


class FrameQueue:
    """Pictures that were sent on purpose wait their turn. Of a camera's frames, only the newest do."""

    def __init__(self, waiting: Sequence[str]) -> None:
        # The pictures' ids are saved with the call. Their bytes are too large: a successor finds them in the history.
        self.waiting = list(waiting)
        self._pictures: dict[str, Image] = {}
        # A frame, and the composite of those since the last one if the client sends that too.
        self._frames: list[Image] = []

    def add(self, images: Sequence[Image]) -> None:
        self._frames = [image for image in images if image.is_frame][-_PER_UNIT:] or self._frames
        for image in images:
            if not (image.is_frame or image.id in self.waiting):
                self._pictures[image.id] = image
                self.waiting = [*self.waiting, image.id][-MAX_UNFED_IMAGES:]

    def show_again(self, unit: Unit) -> None:
        """For a new context: the newest pictures, and what the camera showed with the last message."""
        history = unit.history()
        pictures = [image for message in history for image in message.images if not image.is_frame]
        frames = [image for message in history[-1:] for image in message.images if image.is_frame]
        self.add([*([] if self.waiting else pictures[-_PER_UNIT:]), *([] if self._frames else frames)])

    def next_group(self, unit: Unit) -> list[str]:
        """What to send with the chunk that completes a unit. It stays due until `note_sent`."""
        due = self.waiting[:_PER_UNIT]
        if not self._pictures.keys() >= set(due):
            self._pictures |= {image.id: image for message in unit.history() for image in message.images}
        group = [self._pictures[its] for its in due if its in self._pictures] or self._frames
        return [base64.b64encode(image.data).decode() for image in group if 0 < len(image.data) <= _MAX_BYTES]

    def note_sent(self) -> None:
        self.waiting, self._frames = self.waiting[_PER_UNIT:], self._frames if self.waiting else []
        self._pictures = {its: image for its, image in self._pictures.items() if its in self.waiting}
