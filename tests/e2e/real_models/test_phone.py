"""The default models on a line with noise, and with an echo of their own voice."""

import pytest

from stayline_cli.caller import sound_files
from tests.support.calls import Sideband
from tests.support.clients.echo_line import Echo, EchoLine
from tests.support.clients.phones import PHONE_FLAGS, Twilio
from tests.support.clients.wire import TRANSCRIBED, of_type
from tests.support.recordings import real_clips, word_error

pytestmark = pytest.mark.models

LONG = "We are open from noon until late. Our kitchen closes at ten, and the bar at midnight. Dogs are welcome."


async def test_our_echo_interrupts_nothing_and_the_caller_does_and_is_understood(stack, wires, say):
    call = Twilio([gateway := stack.gateway(*PHONE_FLAGS).ready()])
    line = call.handset
    line.exchange = EchoLine(Echo(-6, 0.9, noise_dbfs=-50), line.exchange).exchange
    backend = await wires(Sideband).join(gateway.url, await call.dial().answered())
    await backend.send({"type": "response.create", "response": {"say": LONG}})
    await backend.until("output_audio_buffer.stopped")
    assert of_type(backend.events, "input_audio_buffer.speech_started") == []

    path, text = next(iter(real_clips()), (None, "Please tell me when the kitchen closes tonight."))
    await backend.send({"type": "response.create", "response": {"say": LONG}})
    await backend.until("output_audio_buffer.started")
    line.say(sound_files.read(path) if path else say(text))
    await backend.until("output_audio_buffer.cleared")
    assert word_error(text, (await backend.until(TRANSCRIBED))["transcript"]) <= 0.25
    await call.hang_up()
    await call.last_verb()
