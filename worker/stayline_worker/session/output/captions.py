"""The assistant's words as they are played, for a protocol that has no other way to say what was heard."""

import re
from collections.abc import Iterator

from stayline.audio import SAMPLES_PER_MS
from stayline.domain import events
from stayline.domain.items import Audio
from stayline_worker.session.output import heard
from stayline_worker.session.state import playback
from stayline_worker.session.state.data import SessionData
from stayline_worker.session.state.snapshot import Clip

# Words that begin so soon go with the one that is due, which saves a commit for each.
_TOGETHER = 150 * SAMPLES_PER_MS
# A script without spaces is cut into pieces of this length.
_WORD = re.compile(r"\s*\S{1,24}|\s+")


def advance(data: SessionData) -> None:
    for clip, speech, played in _playing(data):
        due = [word for word in _words(speech, clip.captioned) if word[0] <= played + _TOGETHER]
        if due and due[0][0] <= played:
            start, end, reached = due[0][0], due[-1][1], due[-1][2]
            text = (speech.transcript or "")[clip.captioned : reached]
            text = text if clip.captioned else f" {text.lstrip()}"
            # A word that is late, as after a takeover, keeps the time at which it was played.
            start_ms = max(data.input_ms + (start - played) // SAMPLES_PER_MS, 0)
            data.emit(events.WordsPlayed(text, start_ms, start_ms + max((end - start) // SAMPLES_PER_MS, 1)))
            playback.note_captioned(clip, reached)


def deadline_ms(data: SessionData) -> int | None:
    for clip, speech, played in _playing(data):
        if word := next(_words(speech, clip.captioned), None):
            return data.now_ms + max(word[0] - played, 0) // SAMPLES_PER_MS + 1
    return None


def _playing(data: SessionData) -> Iterator[tuple[Clip, Audio, int]]:
    """Each clip, with how many of its samples have been played. That is negative for one that has yet to begin."""
    played = data.state.playback.played
    for clip in data.state.playback.clips if data.config.live and data.state.is_playing else ():
        if (found := heard.speech_of(data, clip.item_id)) and clip.captioned < len(found[1].transcript or ""):
            yield clip, found[1], played
        played -= clip.samples


def _words(speech: Audio, after: int) -> Iterator[tuple[int, int, int]]:
    """The first and last sample of each word, and its last character. Within a phrase they are evenly spread."""
    start_sample = start_char = 0
    for end_sample, end_char in speech.marks:
        if end_char > max(after, start_char):
            pace = (end_sample - start_sample) / (end_char - start_char)
            for word in _WORD.finditer(speech.transcript or "", max(after, start_char), end_char):
                first, last = (start_sample + int((at - start_char) * pace) for at in word.span())
                yield first, last, word.end()
        start_sample, start_char = end_sample, end_char
