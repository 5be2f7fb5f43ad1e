"""Estimates what the client has played: everything, in order and in real time, while it is attached."""

from stayline.audio import SAMPLES_PER_MS
from stayline_worker.session.state.snapshot import Clip, Playback

# A client that is this many replies behind is not playing them in real time.
_MAX_CLIPS = 8


def advance(state: Playback, now_ms: int, *, attached: bool, keeps_played: bool = False) -> None:
    """With `keeps_played`, a clip stays until `seek` passes it, since the clock may yet be set back into it."""
    if now_ms == state.as_of_ms and len(state.clips) <= 1:
        return
    if attached:
        state.played += max(now_ms - state.as_of_ms, 0) * SAMPLES_PER_MS
    state.as_of_ms = now_ms
    state.played = min(state.played, sum(clip.samples for clip in state.clips))
    # The newest clip stays, for its response may still be adding to it.
    while len(state.clips) > _MAX_CLIPS or (
        len(state.clips) > 1 and state.played >= state.clips[0].samples and not keeps_played
    ):
        state.played = max(state.played - state.clips.pop(0).samples, 0)


def seek(state: Playback, item_id: str, samples: int, *, tolerance: int = 0) -> None:
    """Set the clock to a place in an item, unless it is within `tolerance` of that. The clips before it are over."""
    if any(clip.item_id == item_id for clip in state.clips):
        while state.clips[0].item_id != item_id:
            state.played = max(state.played - state.clips.pop(0).samples, 0)
        if abs(state.played - samples) > tolerance:
            state.played = min(samples, state.clips[0].samples)


def add(state: Playback, item_id: str, samples: int, *, interruptible: bool = True) -> None:
    if state.clips and state.clips[-1].item_id == item_id:
        state.clips[-1].samples += samples
    else:
        state.clips.append(Clip(item_id, samples, interruptible))


def note_captioned(clip: Clip, characters: int) -> None:
    clip.captioned = characters


def unplayed_ms(state: Playback) -> int:
    return -((state.played - sum(clip.samples for clip in state.clips)) // SAMPLES_PER_MS)


def position(state: Playback, item_id: str) -> int | None:
    """How many samples of an item have been played. None if it is not among those still to be finished."""
    played = state.played
    for clip in state.clips:
        if clip.item_id == item_id:
            return min(max(played, 0), clip.samples)
        played -= clip.samples
    return None


def stop(state: Playback) -> dict[str, int]:
    """Drop what is left to play. Return how many samples were heard of each item that this cuts short."""
    heard = {}
    for clip in state.clips:
        if state.played < clip.samples:
            heard[clip.item_id] = state.played
        state.played = max(state.played - clip.samples, 0)
    state.clips.clear()
    return heard
