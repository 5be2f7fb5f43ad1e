"""The shape of each structure that goes into Redis. A dump has only those that one call happened to need.

Run this module to pin what is new. A shape that has lost a fact needs a new format, and a migration.
"""

import itertools
from pathlib import Path

from msgspec import inspect

from stayline.agents.catalog import Catalog
from stayline.agents.definition import AgentDefinition
from stayline.domain import commands, items
from stayline.domain.agents import KnowledgeFile, ToolCredentials
from stayline.domain.record_events import RecordEvent, Sound
from stayline.responses_api.offer import Offer
from stayline.responses_api.request import JobRequest
from stayline.store.calls.log import PlaybackReport
from stayline.store.overview import WorkerInfo
from stayline.store.redis.keys import FORMAT
from stayline_gateway.auth.access import ClientSecret
from stayline_gateway.records.exporters.outcomes import OutcomeProgress
from stayline_gateway.records.outcomes.result import CallOutcome, OutcomePlan
from stayline_worker import pcm
from stayline_worker.calls.positions import Snapshot
from stayline_worker.engines.sidecar import stream as sidecar
from stayline_worker.jobs.loop import Progress
from stayline_worker.session.state.snapshot import Documents

RECORD = Path(__file__).with_name("stored.txt")
_ROOTS = (
    *(commands.Command, items._Link, Snapshot, Documents, JobRequest, Progress),
    *(ClientSecret, Offer, WorkerInfo, pcm._Contents, sidecar._Saved, RecordEvent, Sound, PlaybackReport),
    *(OutcomePlan, CallOutcome, OutcomeProgress, AgentDefinition, Catalog, KnowledgeFile, ToolCredentials),
)


def _facts(shape, name, seen):
    """A field may be added with a default, and a type may be widened. Anything else changes a fact."""
    match shape:
        case inspect.StructType() | inspect.DataclassType() | inspect.NamedTupleType():
            yield name, [shape.cls.__name__]
            if shape.cls not in seen:
                seen.add(shape.cls)
                yield from _fields(shape, f"stored {shape.cls.__name__.lstrip('_')}", seen)
        case inspect.UnionType():
            for each in shape.types:
                yield from _facts(each, name, seen)
        case inspect.LiteralType():
            yield name, map(repr, shape.values)
        case _:
            yield name, [type(shape).__name__.removesuffix("Type").lower()]
            inner = [getattr(shape, part) for part in ("item_type", "value_type") if hasattr(shape, part)]
            for each in (*inner, *getattr(shape, "item_types", ())):
                yield from _facts(each, name, seen)


def _fields(shape, name, seen):
    by_place = getattr(shape, "array_like", isinstance(shape, inspect.NamedTupleType))
    keys = [str(place) if by_place else field.encode_name for place, field in enumerate(shape.fields)]
    required = [key for key, field in zip(keys, shape.fields, strict=True) if field.required]
    yield name, [f"({','.join(required)})", f"tag={getattr(shape, 'tag', None)}"]
    for key, field in zip(keys, shape.fields, strict=True):
        for owner, found in _facts(field.type, None, seen):
            yield (owner, found) if owner else (name, [f"{key}:{fact}" for fact in found])


def facts():
    seen = set()
    for root in _ROOTS:
        yield from _facts(inspect.type_info(root), "stored", seen)


def present():
    return {f"format {FORMAT} {name} -> {fact.replace(' ', '')}" for name, each in facts() for fact in each}


def recorded():
    lines = (line.partition(" -> ") for line in RECORD.read_text().splitlines() if line.startswith(f"format {FORMAT} "))
    return {f"{name} -> {fact}" for name, _, each in lines for fact in each.split()}


if __name__ == "__main__":
    pairs = (line.split(" -> ") for line in sorted(present() | recorded()))
    grouped = itertools.groupby(pairs, key=lambda pair: pair[0])
    RECORD.write_text("".join(f"{name} -> {' '.join(fact for _, fact in group)}\n" for name, group in grouped))
