"""Settles the outcome of each ended call to an agent, and adds the call to the agent's totals.

A model's answer comes from a job of the Responses API. The job's id follows from the call's and the attempt's number,
so a gateway that takes the export over finds the job that another has submitted. The first outcome that is stored
holds.
"""

import asyncio
import logging
import math

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stayline.domain.errors import Refusal, SessionGoneError
from stayline.domain.limits import MAX_OUTCOME_TRANSCRIPT_CHARS, OUTCOME_WAIT_S
from stayline.domain.validation import Json
from stayline.responses_api import stored
from stayline.responses_api.items import parse_input
from stayline.responses_api.offer import Offer
from stayline.responses_api.request import parse_request
from stayline.store import jobs, overview
from stayline.store.calls.exports import LEASE_S, ExportClaim, ExportTask
from stayline.store.calls.outcomes import job_slot
from stayline.store.calls.records import RecordHeader
from stayline.store.jobs import Job, offer_of
from stayline.store.redis.keys import PoolId
from stayline.store.redis.shards import Shard, Store
from stayline_gateway.records.exporters.base import UNTIL_THE_END_S, Exporter, ExportError, polling_wait_s
from stayline_gateway.records.outcomes import totals
from stayline_gateway.records.outcomes.facts import CallFacts
from stayline_gateway.records.outcomes.question import BadAnswer, Question, can_answer
from stayline_gateway.records.outcomes.result import CallOutcome

log = logging.getLogger(__name__)

# A job runs on while its gateway is replaced.
_HOLD_MS = int(6 * LEASE_S * 1000)
_POLL_S = 0.1
_MAX_BAD_ANSWERS = 3
_ANSWERED_BY_MACHINE = ("voicemail_left", "machine_answered")
# With less of a transcript than this, a model would be guessing.
_MIN_TRANSCRIPT_CHARS = 1000


class OutcomeProgress(Struct, frozen=True):
    """The export's position: what a gateway needs in order to go on where another has stopped."""

    # In Unix milliseconds. The time counts from here, so that an outage of all gateways costs no call its outcome.
    began_at: int
    attempt: int = 0
    bad_answers: int = 0
    max_chars: int = MAX_OUTCOME_TRANSCRIPT_CHARS


class OutcomeWriter(Exporter):
    KIND = "outcome"
    # `OUTCOME_WAIT_S` ends the attempts, with an outcome that says so.
    _AT_ONCE, _MAX_BACKOFF_S, _GIVE_UP_S = 32, 15.0, math.inf

    def __init__(self, store: Store) -> None:
        self._store = store

    async def export(self, task: ExportTask, claim: ExportClaim) -> float | None:
        if not (header := claim.header).ended:
            return UNTIL_THE_END_S
        if header.awaits_outcome:
            if not isinstance(outcome := await self._work_on(task, claim), CallOutcome):
                return outcome
            await totals.settle(task.record, outcome)
            if outcome.status == "failed":
                log.warning("The call has no outcome: %s", outcome.reason)
        await jobs.delete_jobs_of(task.record.shard, task.record.id)
        return None

    async def _work_on(self, task: ExportTask, claim: ExportClaim) -> CallOutcome | float:
        """Return the outcome, or in how many seconds to come back."""
        header, record = claim.header, task.record
        if claim.position:
            progress = msgspec.json.decode(claim.position, type=OutcomeProgress)
        else:
            if not (facts := await CallFacts.read(record)).has_callers_input:
                return CallOutcome("skipped", "no_speech")
            if facts.end_reason in _ANSWERED_BY_MACHINE:
                return CallOutcome("skipped", "machine_answered")
            if facts.skips_outcome:
                return CallOutcome("skipped", "not_checked")
            await totals.count_call(record, facts)
            await _note(task, progress := OutcomeProgress(header.now))
        if (waited_s := (header.now - progress.began_at) / 1000) >= OUTCOME_WAIT_S:
            return CallOutcome("failed", "timeout")
        model, offer = await _model_for(record.shard, header.model)
        if not model:
            return CallOutcome("skipped", "no_model")
        if offer:
            # Live calls delegate to the same slots, so outcomes leave them at least half.
            slots = max(await overview.slots(self._store, model, "responses") // 2, 1)
            async with job_slot(self._store, model, slots, record.id) as has_slot:
                if has_slot:
                    return await _ask(task, progress, model, offer, OUTCOME_WAIT_S - waited_s)
        return polling_wait_s(waited_s)


async def _model_for(shard: Shard, own: str) -> tuple[str, Offer | None]:
    """The call's own model, or else another that can answer. Without an offer, it has lost its workers for now."""
    for model in sorted(await shard.recent_models("responses"), key=lambda name: name != own):
        if published := await offer_of(shard, PoolId(model, "responses")):
            if can_answer(offer := msgspec.json.decode(published, type=Offer)):
                return model, offer
        elif model == own:
            return model, None
    return "", None


async def _ask(
    task: ExportTask, progress: OutcomeProgress, model: str, offer: Offer, wait_s: float
) -> CallOutcome | float:
    """Make one attempt. Return the outcome, or in how many seconds to try again."""
    facts = await CallFacts.read(task.record)
    question = await asyncio.to_thread(Question, facts, progress.max_chars)
    following = replace(progress, attempt=progress.attempt + 1)
    body = question.request(offer, is_second_try=progress.bad_answers > 0) | {"model": model}
    try:
        async with asyncio.timeout(wait_s):
            response = await _run_job(task, facts.header, progress.attempt, body, offer)
        return await asyncio.to_thread(question.outcome_in, response)
    except TimeoutError:
        return 0
    except SessionGoneError:  # A failover has lost the job. Had the call been deleted, `_note` would raise.
        return await _note(task, following)
    except Refusal as refusal:
        if (reason := refusal.problem.code) == "context_length_exceeded" and question.chars > _MIN_TRANSCRIPT_CHARS:
            return await _note(task, replace(following, max_chars=question.chars * 2 // 3))
        return CallOutcome("failed", reason)
    except BadAnswer:
        if (bad_answers := progress.bad_answers + 1) < _MAX_BAD_ANSWERS:
            return await _note(task, replace(following, bad_answers=bad_answers))
        return CallOutcome("failed", "invalid_answer")
    except ExportError:
        await _note(task, following)
        raise


async def _note(task: ExportTask, progress: OutcomeProgress) -> float:
    await task.advance(msgspec.json.encode(progress).decode())
    return 0


async def _run_job(task: ExportTask, header: RecordHeader, attempt: int, body: Json, offer: Offer) -> Json:
    """The job's response. Raise `Refusal` if the request is at fault, and `ExportError` if the model is."""
    job = Job.named(task.record.shard, f"{task.record.id}:outcome:{attempt}", header.tenant)
    opening = stored.opening_for_call(job, parse_request(body), parse_input(body["input"], job.id), offer)
    lifetimes = {"hold_ms": _HOLD_MS, "ttl_ms": int(OUTCOME_WAIT_S * 1000)}
    if not await job.submit(
        PoolId(body["model"], "responses"), opening, listed=False, for_call=task.record.id, **lifetimes
    ):
        raise ExportError("too many responses are waiting for the model")
    while not (state := await stored.settled(job, hold_ms=_HOLD_MS)).closed:  # noqa: ASYNC110 (Redis is polled)
        await asyncio.sleep(_POLL_S)
    response = await stored.response_now(job, state)
    if (error := response["error"]) and error["type"] == "invalid_request_error":
        raise Refusal(error["reason"], error["message"])
    if error or response["status"] == "cancelled":
        raise ExportError(f"its job has ended with {error['reason'] if error else 'a cancel'}")
    return response
