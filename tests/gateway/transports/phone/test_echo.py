from collections import deque

import numpy as np
import pytest

from stayline import audio
from stayline.audio.formats import AudioFormat, convert
from stayline_gateway.transports.phone.carrier import FRAME_BYTES, FRAME_S, SILENCE, ULAW
from stayline_gateway.transports.phone.echo import EchoSuppressor


def syllables(frames, level, seed):
    """Noise whose loudness comes and goes four times a second."""
    swell = 0.2 + np.abs(np.sin(np.arange(frames) * FRAME_S * 4 * np.pi))
    return np.random.default_rng(seed).normal(0, level, (frames, FRAME_BYTES)) * swell[:, None]


def ulaw(frame):
    return convert(audio.to_pcm(frame.astype(np.float32)), AudioFormat("pcm16", 8000), ULAW)


def passed(ours, theirs, echo_db, delay_frames):
    """Whether each frame gets through."""
    suppressor, line, result = EchoSuppressor(), deque([np.zeros(FRAME_BYTES)] * delay_frames), []
    for index, (played, said) in enumerate(zip(ours, theirs, strict=True)):
        suppressor.note_played(ulaw(played), index * FRAME_S)
        line.append(played)
        heard = ulaw(said + line.popleft() * 10 ** (echo_db / 20))
        kept = suppressor.filter(heard, index * FRAME_S)
        assert kept in (heard, SILENCE * FRAME_BYTES)
        result.append(kept != SILENCE * FRAME_BYTES)
    return result


@pytest.mark.parametrize("echo_db", [-12, -20, -35])
@pytest.mark.parametrize("delay_frames", [2, 10, 30])
def test_echo_becomes_silence_and_a_caller_gets_through_it(echo_db, delay_frames):
    theirs = np.concatenate([np.zeros((300, FRAME_BYTES)), syllables(50, 0.08, 2)])
    result = passed(syllables(350, 0.1, 1), theirs, echo_db, delay_frames)
    assert (any(result[:300]), all(result[305:])) == (False, True)


def test_noise_under_a_soft_beginning_does_not_let_the_echo_in():
    ours = np.concatenate([np.zeros((50, FRAME_BYTES)), syllables(5, 0.012, 4), syllables(100, 0.1, 1)])
    noise = np.random.default_rng(5).normal(0, 0.006, ours.shape)
    assert not any(passed(ours, noise, -20, 10)[55:])


def test_on_a_line_without_echo_a_whisper_interrupts():
    theirs = np.concatenate([syllables(100, 0.0005, 3), syllables(50, 0.005, 2)])
    assert all(passed(syllables(150, 0.1, 1), theirs, -90, 10)[105:])


def test_nothing_is_touched_while_we_are_silent():
    assert all(passed(np.zeros((100, FRAME_BYTES)), syllables(100, 0.002, 1), -20, 10))
