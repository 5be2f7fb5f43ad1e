"""Keeps a keyed secret out of Redis, on a call whose agents have a secret parameter."""

from msgspec.structs import replace

from stayline.domain import commands
from stayline.runtime.cipher import Cipher
from stayline.store.calls.attachment import Receipt


class SecretInput:
    """Encrypts every key. While a secret is awaited it also blanks the audio, which may have the keys' tones, and drops
    frames, which may show the keys.
    """

    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher
        self._is_awaited = False

    def observe(self, receipt: Receipt) -> None:
        self._is_awaited = receipt.awaits_secret

    def conceal(self, command: commands.Command) -> commands.Command:
        if isinstance(command, commands.PressKey):
            return replace(command, key="", encrypted=self._cipher.encrypt(command.key.encode()))
        if isinstance(command, commands.AppendAudio) and self._is_awaited:
            return replace(command, audio=bytes(len(command.audio)), is_blanked=True)
        if isinstance(command, commands.ShowFrame) and self._is_awaited:
            return commands.ClearView(event_id=command.event_id)
        return command
