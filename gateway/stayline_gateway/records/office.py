"""Sets up, from a gateway's flags and environment, what is kept of calls and the clerks that see to it."""

import asyncio
import os
from typing import TYPE_CHECKING

from stayline.domain.errors import StartupError
from stayline.domain.limits import MIB
from stayline.runtime.tasks import Background
from stayline.store.calls.records import RecordPlan
from stayline.store.redis.shards import Store
from stayline_gateway.records.archive import open_archive
from stayline_gateway.records.archiver import Archiver
from stayline_gateway.records.clerk import Clerk
from stayline_gateway.records.library import Library
from stayline_gateway.settings import RecordSettings

if TYPE_CHECKING:
    from stayline_gateway.records.webhooks import WebhookSender


class Office:
    def __init__(self, store: Store, settings: RecordSettings) -> None:
        """The libraries for webhooks and traces are imported only if they are needed."""
        _check(settings)
        self._store, self._retention_days = store, settings.archive_retention_days
        self.library = Library(store, archive := open_archive(settings.archive) if settings.archive else None)
        self._clerks: list[Clerk] = [Archiver(archive)] if archive else []
        self.webhooks: WebhookSender | None = None
        if settings.webhook_url:
            from stayline_gateway.records import webhooks

            secrets = list(settings.webhook_secret)
            self.webhooks = webhooks.WebhookSender(settings.webhook_url, secrets, awaits_archive=bool(archive))
            self._clerks.append(self.webhooks)
        if _wants_traces():
            from stayline_gateway.records.tracer import Tracer

            self._clerks.append(Tracer())
        kinds, backlog = (
            tuple(clerk.KIND for clerk in self._clerks),
            settings.max_archive_backlog * MIB * settings.record,
        )
        self.plan = RecordPlan(int(settings.call_ttl * 1000), chores=kinds, max_backlog_bytes=backlog)

    async def run(self, tenants: list[str]) -> None:
        async with Background() as background:
            for clerk in self._clerks:
                background.spawn(clerk.run(self._store))
            for shard in self._store.shards:
                background.spawn(self.library.keep_tidy(shard, tenants))
            if self._retention_days:
                background.spawn(self.library.enforce_retention(self._retention_days * 86_400))
            await asyncio.Future()


def _check(settings: RecordSettings) -> None:
    if (settings.record or settings.archive_retention_days) and not settings.archive:
        flag = "--record" if settings.record else "--archive-retention-days"
        raise StartupError(f"{flag} needs an --archive: a folder, or s3://BUCKET/PREFIX.")
    if settings.webhook_url and not settings.webhook_secret:
        raise StartupError("--webhook-url needs a --webhook-secret, such as whsec_$(openssl rand -base64 32).")


def _wants_traces() -> bool:
    def variable(name: str) -> str:
        return os.environ.get(f"OTEL_{name}", "").strip().lower()

    asked = any(map(variable, ("TRACES_EXPORTER", "EXPORTER_OTLP_ENDPOINT", "EXPORTER_OTLP_TRACES_ENDPOINT")))
    return asked and variable("TRACES_EXPORTER") != "none" and variable("SDK_DISABLED") != "true"
