"""A Pipecat pipeline behind as much of OpenAI Realtime as the bench needs.

Arguments: port, Whisper's folder, the chat server's URL, voice, instructions.
"""

import base64
import json
import sys
from functools import cache
from pathlib import Path

import soxr
import uvicorn
from fastapi import FastAPI, WebSocket
from loguru import logger
from numpy import frombuffer
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.audio.vad.vad_analyzer import VADParams
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair, LLMUserAggregatorParams
from pipecat.serializers.base_serializer import FrameSerializer
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.piper import tts
from pipecat.services.whisper import stt
from pipecat.transports.websocket.fastapi import FastAPIWebsocketParams, FastAPIWebsocketTransport
from pipecat.turns.user_stop import SpeechTimeoutUserTurnStopStrategy
from pipecat.turns.user_turn_strategies import UserTurnStrategies
from pipecat.workers.runner import WorkerRunner

PORT, WHISPER, CHAT_URL, VOICE, INSTRUCTIONS = sys.argv[1:]
app = FastAPI()
logger.disable("pipecat")
# Without these caches, each call would load models of its own.
stt.WhisperModel = cache(stt.WhisperModel)
tts.PiperVoice.load = cache(tts.PiperVoice.load)


class Realtime(FrameSerializer):
    def __init__(self) -> None:
        super().__init__()
        self.reply = 0
        self._resampler = soxr.ResampleStream(24_000, 16_000, 1, dtype="int16", quality="LQ")

    async def deserialize(self, data: str | bytes) -> frames.Frame | None:
        if "audio" not in (event := json.loads(data)):
            return None
        samples = self._resampler.resample_chunk(frombuffer(base64.b64decode(event["audio"]), "int16"))
        return frames.InputAudioRawFrame(samples.tobytes(), 16_000, 1)

    async def serialize(self, frame: frames.Frame) -> str | None:
        if isinstance(frame, frames.InterruptionFrame):
            self.reply += 1
            return json.dumps({"type": "input_audio_buffer.speech_started"})
        if isinstance(frame, frames.OutputAudioRawFrame):
            delta = base64.b64encode(frame.audio).decode()
            return json.dumps({"type": "response.output_audio.delta", "response_id": str(self.reply), "delta": delta})
        return None


@app.websocket("/v1/realtime")
async def converse(socket: WebSocket) -> None:
    await socket.accept()
    wire, voice = Realtime(), Path(VOICE)
    transport = FastAPIWebsocketTransport(
        socket, FastAPIWebsocketParams(audio_in_enabled=True, audio_out_enabled=True, serializer=wire)
    )
    turns = LLMUserAggregatorParams(
        vad_analyzer=SileroVADAnalyzer(params=VADParams(stop_secs=0.2)),
        user_turn_strategies=UserTurnStrategies(stop=[SpeechTimeoutUserTurnStopStrategy(user_speech_timeout=0.3)]),
    )
    user, assistant = LLMContextAggregatorPair(LLMContext(), user_params=turns)
    stages = [
        transport.input(),
        stt.WhisperSTTService(compute_type="int8", settings=stt.WhisperSTTService.Settings(model=WHISPER)),
        user,
        OpenAILLMService(
            base_url=CHAT_URL, api_key="none", settings=OpenAILLMService.Settings(system_instruction=INSTRUCTIONS)
        ),
        tts.PiperTTSService(download_dir=voice.parent, settings=tts.PiperTTSService.Settings(voice=voice.stem)),
        transport.output(),
        assistant,
    ]
    rates = PipelineParams(audio_in_sample_rate=16_000, audio_out_sample_rate=24_000)
    worker = PipelineWorker(Pipeline(stages), params=rates, enable_rtvi=False)

    @assistant.event_handler("on_assistant_turn_stopped")
    async def done(*_: object) -> None:
        await socket.send_json({"type": "response.done", "response": {"id": str(wire.reply)}})

    @transport.event_handler("on_client_disconnected")
    async def hang_up(*_: object) -> None:
        await worker.cancel()

    await socket.send_json({"type": "session.created"})
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    await runner.run()


uvicorn.run(app, port=int(PORT), log_level="warning")
