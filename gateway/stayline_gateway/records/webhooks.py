"""Posts webhooks, signed as Standard Webhooks says, and sees to it that each `realtime.call.ended` arrives."""

import asyncio
import base64
import binascii
from datetime import UTC, datetime

import httpx2
import orjson
from standardwebhooks import Webhook

from stayline.domain.errors import StartupError
from stayline.domain.validation import Json
from stayline.store.calls.chores import Chore, Claim
from stayline_gateway.records.clerk import UNTIL_THE_END_S, ChoreError, Clerk
from stayline_gateway.records.describe import summarize

ANSWER_WAIT_S = 10.0
# A receiver will want the recording, so the archive goes first. But an outage of that must not hide a call's end.
_ARCHIVE_WAIT_S, _ARCHIVE_POLL_S = 60.0, 0.25
_PREFIX = "whsec_"


class WebhookSender(Clerk):
    KIND = "webhook"
    _AT_ONCE, _MAX_BACKOFF_S, _GIVE_UP_S = 32, 300.0, 2 * 86_400.0

    def __init__(self, url: str, secrets: list[str], *, awaits_archive: bool) -> None:
        self._url, self._awaits_archive = _checked(url), awaits_archive
        self._signers = [Webhook(_key_of(secret)) for secret in secrets]
        self._client = httpx2.AsyncClient(timeout=None)

    async def attend(self, chore: Chore, claim: Claim) -> float | None:
        header, call_id = claim.header, chore.record.id
        if not header.ended:
            return UNTIL_THE_END_S
        if self._awaits_archive and not header.archived and header.since_end_s < _ARCHIVE_WAIT_S:
            return _ARCHIVE_POLL_S + header.since_end_s / 10
        call = summarize(call_id, header)
        data: Json = {name: call[name] for name in ("end_reason", "metadata", "phone") if name in call}
        await self.post("realtime.call.ended", call_id, call["ended_at"], data)
        return None

    async def post(self, kind: str, call_id: str, created_at: int, data: Json) -> None:
        """One attempt, which raises `ChoreError` if it fails. A call's event of one kind always has the same id."""
        event_id, now = call_id.replace("sess_", f"evt_{kind.rpartition('.')[2]}_"), datetime.now(UTC)
        event = {"id": event_id, "object": "event", "type": kind, "created_at": created_at}
        body = orjson.dumps(event | {"data": {"call_id": call_id, **data}})
        headers = {
            "content-type": "application/json",
            "webhook-id": event_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(signer.sign(event_id, now, body.decode()) for signer in self._signers),
        }
        try:
            async with (
                asyncio.timeout(ANSWER_WAIT_S),
                self._client.stream("POST", self._url, content=body, headers=headers) as answer,
            ):
                if not answer.is_success:
                    raise ChoreError(f"the receiver has answered {answer.status_code}")
        except (httpx2.HTTPError, TimeoutError) as error:
            raise ChoreError(f"the receiver has not answered ({type(error).__name__})") from None


def _checked(url: str) -> httpx2.URL:
    try:
        if (parsed := httpx2.URL(url)).scheme in ("http", "https") and parsed.host:
            return parsed
    except httpx2.InvalidURL:
        pass
    raise StartupError("--webhook-url looks like https://example.com/webhook.")


def _key_of(secret: str) -> bytes:
    """As the `openai` SDK reads a secret: base64 after the prefix, and otherwise the text itself."""
    try:
        key = (
            base64.b64decode(secret.removeprefix(_PREFIX), validate=True)
            if secret.startswith(_PREFIX)
            else secret.encode()
        )
    except binascii.Error:
        key = b""
    if not key:
        raise StartupError(f"After its {_PREFIX}, a --webhook-secret must be base64.")
    return key
