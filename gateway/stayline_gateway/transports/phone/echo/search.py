"""Looks for a path that explains a sound better than the known one, and is no chance likeness of two voices."""

from stayline.audio import Samples
from stayline_gateway.transports.phone.echo.delay import MIN_WINDOW, find_echoes
from stayline_gateway.transports.phone.echo.path import EchoPath, power
from stayline_gateway.transports.phone.echo.reference import ReferenceSignal

# A path must leave less than these shares of what the known one leaves of the latest sound: the first by that alone,
# and the second if it is also better for the sound before. A fit at the known delay explains more by chance.
_IF_MOVED, _IF_NEAR = (0.25, 0.9), (0.1, 0.5)
# A fit replaces its guess if it leaves less than this share, since it also explains a little of the caller's voice.
_IF_FITTED = 0.8


def better_path(
    reference: ReferenceSignal, known: EchoPath | None, heard: Samples, end: int, count: int, left: float
) -> EchoPath | None:
    """`heard` ends at the position `end`. Of its last `count` samples, the `known` path has left the power `left`."""
    if len(heard) < MIN_WINDOW:
        return None
    latest = heard[-count:]
    paths = [known.fitted(heard, end)] if known and left < power(latest) / 2 else []
    for match in find_echoes(heard, end, reference):
        matched = heard[-match.length :]
        guess = _best(EchoPath.guesses(reference, match, known), matched, end)
        fitted = guess.fitted(matched, end)
        if match.is_clear or fitted.explains(matched, end):
            paths.append(fitted if _left(fitted, matched, end) < _IF_FITTED * _left(guess, matched, end) else guess)
    if not paths:
        return None
    best = _best(paths, latest, end)
    alone, with_past = _IF_NEAR if known and best.is_near(known) else _IF_MOVED
    if (share := _left(best, latest, end) / left) < alone:
        return best
    is_better_before = _left(best, heard, end) < (_left(known, heard, end) if known else power(heard))
    return best if share < with_past and is_better_before else None


def _left(path: EchoPath, heard: Samples, end: int) -> float:
    return power(path.residual(heard, end))


def _best(paths: list[EchoPath], heard: Samples, end: int) -> EchoPath:
    return min(paths, key=lambda path: _left(path, heard, end))
