"""Tells the caller's voice from a voice in the background, by how much fainter that is than the caller has been.

With `noise_reduction`, a faint voice is never speech. Without it, a phone call and a call to an agent only keep such a
voice from interrupting, so that a caller who has become quiet is still heard. But a faint voice that talks on through
the assistant's speech, as a television does, is then ignored for a while.
"""

from msgspec import Struct

from stayline import audio
from stayline.domain.config import Config
from stayline_worker.engine import FRAME_SAMPLES

_FRAMES_PER_S = audio.SAMPLE_RATE / FRAME_SAMPLES
# How far below the caller's loudest syllables a voice is faint. A caller's distance from a far microphone varies more.
_MARGINS_DB = {"near_field": 12.0, "far_field": 16.0, None: 14.0}
# Levels are those of a frame, in dBFS. A caller counts as no louder than the first, so that shouting shuts nobody out.
# The second stands for a caller who has not spoken yet, under `noise_reduction`.
_MAX_DB, _USUAL_DB = -20.0, -24.0
# The caller's level rises by this share of the way to a louder frame. It falls by so many dB for each second of their
# speech, and more slowly while nobody has the floor, so that a caller who has moved away is heard in the end.
_RISE, _SPEECH_FALL_DB, _IDLE_FALL_DB = 0.3, 0.75, 0.25
# So many loud frames in a row are a syllable, and no clatter. The frames after one pass, however faint they are.
_SYLLABLE_FRAMES, _HANGOVER_FRAMES = 2, 12
# So many faint frames over the assistant's speech are a voice in the background. Each is forgotten in so many frames.
_BACKGROUND_FRAMES, _MAX_BACKGROUND_FRAMES, _FORGOTTEN_IN = 40, 100, 15


def is_in_effect(config: Config) -> bool:
    return bool(config.noise_reduction or config.phone or config.agent)


class Foreground(Struct):
    caller_db: float | None = None
    loud_frames: int = 0
    hangover: int = 0
    background_frames: float = 0.0

    def weigh(self, score: float, frame: bytes, config: Config, *, assistant_has_floor: bool) -> float:
        """Return the detector's `score` for the next frame, or 0 if that frame has only a voice in the background."""
        assert config.detection is not None
        if self.caller_db is None and config.noise_reduction:
            self.caller_db = _USUAL_DB
        is_speech, level_db = score >= config.detection.threshold, audio.level_db(frame)
        is_loud = self.caller_db is None or level_db >= self.caller_db - _MARGINS_DB[config.noise_reduction]
        self.loud_frames = self.loud_frames + 1 if is_speech and is_loud else 0
        self.hangover = _HANGOVER_FRAMES if self.loud_frames >= _SYLLABLE_FRAMES else max(self.hangover - 1, 0)
        is_faint = not (is_loud or self.hangover)
        self._count_background(is_speech and is_faint and assistant_has_floor)
        if is_speech and self.hangover:
            self._learn(level_db)
        elif self.caller_db is not None and not assistant_has_floor:
            self.caller_db -= _IDLE_FALL_DB / _FRAMES_PER_S
        is_strict = config.noise_reduction or assistant_has_floor or self.background_frames >= _BACKGROUND_FRAMES
        return 0.0 if is_faint and is_strict else score

    def _count_background(self, is_heard: bool) -> None:
        change = 1 if is_heard else -1 / _FORGOTTEN_IN
        self.background_frames = min(max(self.background_frames + change, 0.0), _MAX_BACKGROUND_FRAMES)

    def _learn(self, level_db: float) -> None:
        if self.caller_db is None:
            self.caller_db = level_db
        elif level_db > self.caller_db:
            self.caller_db += _RISE * (level_db - self.caller_db)
        else:
            self.caller_db -= _SPEECH_FALL_DB / _FRAMES_PER_S
        self.caller_db = min(self.caller_db, _MAX_DB)
