import base64

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from stayline_worker.pcm import PcmBuffer

UNIT = 64_000


def payload(data, rate=16_000, **fields):
    return {
        "type": "audio",
        "audio": base64.b64encode(data).decode(),
        "format": "pcm_f32le",
        "sample_rate_hz": rate,
        **fields,
    }


def add(buffer, duration_ms, fill=b"\1", *, emit=True, **fields):
    chunk = payload(fill * (duration_ms * 64), **fields)
    return buffer.prepare_append(chunk, operation_id="op", chunk_period_ms=1000, allow_emit=emit)


def end_turn(buffer):
    return buffer.prepare_commit(operation_id="end", chunk_period_ms=1000)


def audio_of(sent):
    return base64.b64decode(sent["audio"])


@pytest.fixture
def buffer():
    return PcmBuffer()


def test_audio_waits_for_a_whole_unit_and_a_rollback_restores_its_order(buffer):
    assert (add(buffer, 600, b"\1"), buffer.pending_byte_count) == (None, 38_400)
    reservation = add(buffer, 600, b"\2")
    assert (reservation.operation_id, reservation.byte_count, buffer.pending_byte_count) == ("op", UNIT, 12_800)
    reservation.rollback()
    assert (buffer.pending_byte_count, buffer.has_reserved(), reservation.active) == (76_800, False, False)
    assert audio_of(buffer.flush(chunk_period_ms=1000)) == b"\1" * 38_400 + b"\2" * 38_400 + bytes(51_200)


def test_one_unit_at_most_is_reserved_and_none_if_emitting_is_not_allowed(buffer):
    assert add(buffer, 3000, emit=False) is None
    assert (add(buffer, 0).byte_count, buffer.pending_byte_count) == (UNIT, 2 * UNIT)


def test_only_the_oldest_may_be_committed_and_an_inactive_one_does_nothing(buffer):
    first, second = add(buffer, 1000), add(buffer, 1000)
    with pytest.raises(RuntimeError):
        second.commit()
    first.commit()
    first.rollback()
    first.commit()
    assert (second.active, buffer.has_pending()) == (True, False)


def test_the_end_of_a_spoken_turn_is_padded_and_final_and_its_padding_never_comes_back(buffer):
    earlier = add(buffer, 1250, is_speech=True)
    last = end_turn(buffer)
    assert (last.byte_count, last.payload["final"], earlier.active) == (16_000, True, True)
    assert audio_of(last.payload) == b"\1" * 16_000 + bytes(48_000)
    last.rollback()
    assert (buffer.pending_byte_count, end_turn(buffer).byte_count) == (16_000, 16_000)


@pytest.mark.parametrize("silence_ms", [0, 300])
def test_a_turn_without_pending_speech_invents_no_unit(buffer, silence_ms):
    add(buffer, 100, is_speech=True)
    end_turn(buffer).commit()
    add(buffer, silence_ms)
    empty = end_turn(buffer)
    assert (empty.payload, empty.byte_count, empty.active, buffer.pending_byte_count) == (
        None,
        0,
        True,
        silence_ms * 64,
    )


def test_the_rate_is_fixed_within_a_turn(buffer):
    add(buffer, 100, is_speech=True)
    with pytest.raises(ValueError, match="sample rate"):
        add(buffer, 100, rate=8000)
    end_turn(buffer).commit()
    assert add(buffer, 500, rate=8000).payload["sample_rate_hz"] == 8000


def test_a_unit_is_at_least_one_sample(buffer):
    assert (
        buffer.prepare_append(payload(bytes(8), 1), operation_id="", chunk_period_ms=1, allow_emit=True).byte_count == 4
    )


@pytest.mark.parametrize(
    "odd",
    [payload(b"abc"), payload(bytes(4), 16e3), payload(b"") | {"audio": "!"}, payload(bytes(4)) | {"format": "wav"}],
)
def test_what_is_not_whole_float_samples_passes_through(buffer, odd):
    reservation = buffer.prepare_append(odd, operation_id="", chunk_period_ms=1000, allow_emit=True)
    assert (reservation.payload, reservation.byte_count, buffer.has_pending()) == (odd, 0, False)


def test_video_frames_go_out_one_at_a_time_and_come_back(buffer):
    first, second = add(buffer, 1000, video_frames=["a", "b"]), add(buffer, 1000)
    assert (first.payload["video_frames"], second.payload["video_frames"]) == (["a"], ["b"])
    first.rollback()
    assert add(buffer, 0).payload["video_frames"] == ["a"]


class AgainstAList(RuleBasedStateMachine):
    """The model is a list of samples, each with its number and its flags. A unit is four of them."""

    def __init__(self):
        super().__init__()
        self.buffer, self.pending, self.reserved, self.made = PcmBuffer(), [], [], 0
        self.spoke = False

    def took(self, sent, count):
        taken, self.pending = self.pending[:count], self.pending[count:]
        assert audio_of(sent) == b"".join(number.to_bytes(4) for number, _, _ in taken) + bytes(-count % 4 * 4)
        assert (sent["force_listen"], sent["is_speech"]) == (any(s[1] for s in taken), any(s[2] for s in taken))
        return taken

    @rule(count=st.integers(0, 9), force=st.booleans(), speech=st.booleans(), emit=st.booleans())
    def append(self, count, force, speech, emit):
        numbers, self.made = range(self.made + 1, self.made + 1 + count), self.made + count
        self.pending += [(number, force, speech) for number in numbers]
        self.spoke |= speech and count > 0
        chunk = payload(b"".join(number.to_bytes(4) for number in numbers), 4, force_listen=force, is_speech=speech)
        reservation = self.buffer.prepare_append(chunk, operation_id="", chunk_period_ms=1000, allow_emit=emit)
        assert bool(reservation) == (emit and len(self.pending) >= 4)
        if reservation:
            self.reserved.append((reservation, self.took(reservation.payload, 4), False))

    @rule()
    def end_turn(self):
        reservation = end_turn(self.buffer)
        assert bool(reservation.payload) == (self.spoke and bool(self.pending))
        taken = self.took(reservation.payload, len(self.pending)) if reservation.payload else []
        self.reserved.append((reservation, taken, self.spoke))
        self.spoke = False

    @precondition(lambda self: self.reserved)
    @rule()
    def commit(self):
        self.reserved.pop(0)[0].commit()

    def put_back(self, index):
        undone, self.reserved = self.reserved[index:], self.reserved[:index]
        self.pending[:0] = [sample for _, taken, _ in undone for sample in taken]
        self.spoke |= any(spoke for _, _, spoke in undone)
        return undone

    @precondition(lambda self: self.reserved)
    @rule(index=st.integers(0, 5))
    def rollback(self, index):
        undone = self.put_back(index % len(self.reserved))
        undone[0][0].rollback()
        assert not any(reservation.active for reservation, _, _ in undone)

    @rule()
    def flush(self):
        sent = self.buffer.flush(chunk_period_ms=1000)
        assert bool(sent) == bool(self.pending)
        if sent:
            self.took(sent, len(self.pending))

    @rule()
    def clear_force_listen(self):
        self.buffer.clear_force_listen()
        self.pending = [(number, False, speech) for number, _, speech in self.pending]

    @rule()
    def clear(self):
        self.buffer.clear()
        for reservation, _, _ in self.reserved:
            reservation.rollback()
        self.pending, self.reserved, self.spoke = [], [], False

    @rule()
    def move_to_another_worker(self):
        self.buffer = PcmBuffer.restore(self.buffer.save())
        self.put_back(0)

    @invariant()
    def counts_agree(self):
        buffer = self.buffer
        assert (buffer.pending_byte_count, buffer.has_pending()) == (4 * len(self.pending), bool(self.pending))
        assert buffer.has_reserved() == bool(self.reserved)
        assert all((each.active, each.byte_count) == (True, 4 * len(taken)) for each, taken, _ in self.reserved)


TestAnySequence = AgainstAList.TestCase
