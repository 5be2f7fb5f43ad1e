"""A guest: a party to a call that is not its caller. It has an attachment and input numbers of its own."""

import enum
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import ClassVar, Literal

import msgspec
from msgspec import Struct

from stayline.domain.limits import MAX_KNOWN_SIDEBANDS, MAX_SIDEBANDS
from stayline.store.calls.attachment import HOLD_MS, INPUTS_FIELD, Attachment, Identity, identify, weight
from stayline.store.redis.batcher import Blob, KeyMap, OperationReply
from stayline.store.redis.shards import Shard

# Both voices go on into the sidebands' log for so long after a listener was last there, for it to resume.
_LISTEN_MS = 60_000


class Urgency(enum.IntEnum):
    AFTER_SPEECH = 1
    NOW = 2


class Admission(Struct, frozen=True):
    refusal: Literal["full", "upgrade"] | None = None
    input_seq: int = 0
    client_seq: int = 0
    # The last number of the sidebands' log when the guest first joined.
    joined_after: int = 0
    format: int = 0
    generation: int = 0
    epoch: int = 0


@dataclass
class GuestAttachment(Attachment):
    guest_id: str = ""
    listens: bool = False
    _APPEND: ClassVar[str] = "append_as_guest"

    async def predecessor(self) -> str:
        """The id of this guest's present attachment, if it has had one."""
        return (await self._execute("find_guest", {})).result(dict[str, str])["attachment"]

    async def join(self, replaces: str) -> Admission:
        """Raise `FencedError` if the guest's attachment is no longer the one that it `replaces`."""
        keys = {"side": self.shard.keys.sideband(self.session_id), **self.shard.keys.fleet(self.model)}
        limits = {"hold_ms": HOLD_MS, "max_present": MAX_SIDEBANDS, "max_known": MAX_KNOWN_SIDEBANDS}
        admission = (await self._execute("join", keys, replaces=replaces, **limits)).result(Admission)
        self.format, self.generation, self.epoch = admission.format, admission.generation, admission.epoch
        return admission

    def _execute(self, name: str, other_keys: KeyMap, **args: object) -> Awaitable[OperationReply]:
        return super()._execute(name, other_keys, guest_id=self.guest_id, listen_ms=_LISTEN_MS * self.listens, **args)


async def hang_up(
    shard: Shard, session_id: str, identity: Identity, urgency: Urgency, command: bytes, parting: str = ""
) -> None:
    """Have the call's owner end it, with `parting`. `command` says the same as an input, which it sees sooner."""
    await _with_input("hang_up", shard, session_id, identity, command, urgency=urgency, parting=parting)


async def send_input(shard: Shard, session_id: str, command: bytes) -> None:
    """Add a command to a call's input, for a party that has no attachment. It may be written twice."""
    while True:  # An interruption may begin another stream between the two steps.
        reply = await _with_input("send_input", shard, session_id, await identify(shard, session_id), command)
        if reply.result(dict[str, bool])["written"]:
            return


async def _with_input(
    name: str, shard: Shard, session_id: str, identity: Identity, command: bytes, **args: object
) -> OperationReply:
    keys = {"session": shard.keys.session(session_id), "input": shard.keys.input(session_id, identity.epoch)}
    entry = {"entries": [(INPUTS_FIELD, Blob(msgspec.msgpack.encode([command])), 1)], "size": weight(command)}
    keys |= shard.keys.queue(identity.model)
    return await shard.execute(name, keys, session_id=session_id, epoch=identity.epoch, **entry, **args)
