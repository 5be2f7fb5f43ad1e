"""What the target of a warm transfer hears: a speech job in the agent's voice, which any gateway serves as a WAV file.

The job's id follows from the call's and the action's number. It is submitted as the target begins to ring, and again
by whoever needs it, which changes nothing.
"""

import asyncio
import hmac
import io
import wave

import msgspec
from fastapi import Request, Response

from stayline.audio.formats import G711_RATE, NATIVE, AudioFormat, convert
from stayline.audio_api import AUDIO, DONE, FAILED, AudioOffer, SpeechJob
from stayline.domain.carrier_actions import TransferCall
from stayline.domain.errors import CallError, Problem, SessionGoneError
from stayline.store.calls.attachment import Identity
from stayline.store.calls.phone_calls import PhoneCall, PhoneCallState
from stayline.store.jobs import Job, JobCommit, offer_of
from stayline.store.redis.keys import PoolId
from stayline.store.redis.shards import Store
from stayline_gateway.bridge.opening import CONNECT_WAIT_S
from stayline_gateway.http.audio.delivery import state_of
from stayline_gateway.http.job_reader import read_job
from stayline_gateway.http.routing import answers_errors
from stayline_gateway.store_errors import store_deadline
from stayline_gateway.transports.phone import sessions

ROUTE = "/v1/phone/briefings/{call_id}/{token}.wav"
# How long a carrier's request waits for the speech. Twilio waits for 15 s.
SPEECH_WAIT_S = 12.0
# The job is kept for longer than any target rings and is briefed.
_KEEP_MS = 300_000
_NO_BRIEFING = Problem("call_not_found", "There is no such briefing, or its transfer is over.")


def path_of(call: PhoneCall, state: PhoneCallState) -> str:
    return ROUTE.format(call_id=call.call_id, token=state.action_token)


async def submit(call: PhoneCall, session: Identity, action: TransferCall) -> Job:
    """Raise `CallError` if the briefing cannot be spoken."""
    assert action.briefing
    pool = PoolId(session.model, "audio")
    if offer := await offer_of(call.shard, pool):
        speaks = msgspec.json.decode(offer, type=AudioOffer).speaks
    else:  # The model may have lost its workers only for now.
        speaks = session.model in await call.shard.recent_models("audio")
    if not speaks:
        raise CallError(Problem("audio_unsupported", f"The model '{session.model}' offers no speech."))
    job = Job.named(call.shard, f"{call.call_id}:briefing:{action.number}", session.tenant)
    request = {"request": msgspec.json.encode(SpeechJob(action.briefing.text, action.briefing.voice)), "file": b""}
    opening = JobCommit(0, (), request)
    if not await job.submit(pool, opening, listed=False, hold_ms=_KEEP_MS, ttl_ms=_KEEP_MS, for_call=call.call_id):
        raise CallError(Problem("rate_limit_exceeded", "Too many audio requests are waiting.", "rate_limit_error"))
    return job


async def speech_of(call: PhoneCall, session: Identity, action: TransferCall) -> bytes:
    """The whole briefing as PCM. Raise `CallError` if it cannot be spoken in time."""
    phrases: list[bytes] = []
    reader = read_job(await submit(call, session, action), -1, state_of, (DONE, FAILED), needs_worker=True)
    try:
        async with asyncio.timeout(SPEECH_WAIT_S):
            while not reader.ended:
                for event in await reader.read():
                    if event.type == FAILED:
                        raise CallError(msgspec.json.decode(event.data, type=Problem))
                    if event.type == AUDIO:
                        phrases.append(event.data)
    except TimeoutError:
        message = f"No worker has spoken it within {SPEECH_WAIT_S:.0f} s."
        raise CallError(Problem("request_timeout", message, "server_error")) from None
    finally:
        reader.close()
    return b"".join(phrases)


@answers_errors
async def serve(store: Store, http: Request) -> Response:
    """A carrier signs no request for a sound file, so the token in its path is what admits it."""
    try:
        async with store_deadline(CONNECT_WAIT_S):
            call = PhoneCall.of_call(store, http.path_params["call_id"])
            state, session = await call.read(), await sessions.live_session(call)
    except SessionGoneError:
        raise CallError(_NO_BRIEFING) from None
    is_admitted = hmac.compare_digest(http.path_params["token"].encode(), state.action_token.encode())
    action = session.read_carrier_action() if session else None
    if not (is_admitted and session and isinstance(action, TransferCall) and action.briefing):
        raise CallError(_NO_BRIEFING)
    async with store_deadline(SPEECH_WAIT_S + 1):
        pcm = await speech_of(call, session, action)
    return Response(await asyncio.to_thread(_wav_of, pcm), 200, {"cache-control": "no-store"}, "audio/wav")


def _wav_of(pcm: bytes) -> bytes:
    """At 8 kHz, which every carrier plays as it is."""
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, G711_RATE, 0, "NONE", ""))
        writer.writeframes(convert(pcm, NATIVE, AudioFormat("pcm16", G711_RATE)))
    return file.getvalue()
