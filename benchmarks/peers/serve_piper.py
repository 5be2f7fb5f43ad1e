"""Piper behind OpenAI's speech route, since speech-to-speech has no Piper of its own. Arguments: port, voice."""

import sys

import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from piper import PiperVoice

app, voice = FastAPI(), PiperVoice.load(sys.argv[2])


@app.post("/v1/audio/speech")
def speak(request: dict) -> StreamingResponse:
    sentences = (chunk.audio_int16_bytes for chunk in voice.synthesize(request["input"]))
    return StreamingResponse(sentences, media_type="audio/pcm")


uvicorn.run(app, port=int(sys.argv[1]), log_level="warning")
