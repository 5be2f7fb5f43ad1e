"""The tables of legal moves, the stored fields from which a phase is derived, and the diagrams in the docs."""

import copy

import msgspec
import pytest

from scripts import diagrams
from stayline_worker.session.state import held_turns, phases
from stayline_worker.session.state.open_turn import OpenTurn
from stayline_worker.session.state.response import Response
from stayline_worker.session.state.snapshot import Turn

# By table: a thing in the phase in which it begins, and how a move is made.
MACHINES = {
    "OPEN_TURN": (OpenTurn(scored=4800), lambda turn, move: turn.move(move, "item")),
    "ENDED_TURN": (Turn(1, "item", 0, 10, awaits_answer=True), held_turns.move),
    "RESPONSE": (Response("resp", None, 0), lambda it, move: it.move(move, until_ms=1000 if move == "hold" else 0)),
}


def test_the_docs_show_the_pending_calls_table_as_it_is():
    assert f"{diagrams.draw('PENDING_CALL')}```" in diagrams.PAGE.read_text()


def reach(name):
    """One thing in each phase that moves lead to. Every move on the way must arrive where the table says."""
    (first, make_move), table = MACHINES[name], getattr(phases, name)
    reached, waiting = {}, [first]
    while waiting:
        if (thing := waiting.pop()).phase not in reached:
            reached[thing.phase] = thing
            for move, expected in table[thing.phase].items():
                make_move(moved := copy.deepcopy(thing), move)
                assert moved.phase is expected
                waiting.append(moved)
    return reached


@pytest.mark.parametrize("name", MACHINES)
class TestEachTable:
    def test_its_moves_reach_every_phase(self, name):
        assert set(reach(name)) == set(type(MACHINES[name][0].phase))

    def test_a_successor_derives_the_same_phase_from_the_stored_fields(self, name):
        for phase, thing in reach(name).items():
            if phase is not phases.ResponsePhase.ENDED:  # Such a response is never stored.
                assert msgspec.json.decode(msgspec.json.encode(thing), type=type(thing)).phase is phase

    def test_any_other_move_is_refused_by_name_and_changes_nothing(self, name):
        table, make_move = getattr(phases, name), MACHINES[name][1]
        for phase, thing in reach(name).items():
            before = msgspec.json.encode(thing)
            for move in {move for moves in table.values() for move in moves} - set(table[phase]):
                with pytest.raises(phases.IllegalMoveError, match=f"{phase.name} has no move '{move}'"):
                    make_move(thing, move)
            assert (thing.phase, msgspec.json.encode(thing)) == (phase, before)

    def test_the_docs_show_it_as_it_is(self, name):
        assert f"{diagrams.draw(name)}```" in diagrams.PAGE.read_text(), "run `.venv/bin/python scripts/diagrams.py`"
