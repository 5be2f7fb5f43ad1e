"""Piper behind OpenAI's speech route, since speech-to-speech has no Piper of its own. Arguments: port, voice."""

import sys

import soxr
import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from piper import PiperVoice

app, voice = FastAPI(), PiperVoice.load(sys.argv[2])


@app.post("/v1/audio/speech")
def speak(request: dict) -> StreamingResponse:
    # Send speech-to-speech its own 16 kHz: its resampler is slower than real time on Piper's rate.
    chunks = voice.synthesize(request["input"])
    sentences = (soxr.resample(chunk.audio_int16_array, chunk.sample_rate, 16_000).tobytes() for chunk in chunks)
    return StreamingResponse(sentences, media_type="audio/pcm")


uvicorn.run(app, port=int(sys.argv[1]), log_level="warning")
