"""Pipecat's own OpenAI service, with a camera that turns from red to blue. It prints the answer to a spoken turn."""

import asyncio
import os
import sys

from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.services.openai.realtime.llm import OpenAIRealtimeLLMService
from pipecat.workers.runner import WorkerRunner


async def main():
    llm, answered = OpenAIRealtimeLLMService(base_url=sys.argv[1], api_key="any"), asyncio.Event()

    def show(_, item_id, item):
        if item and item.role == "assistant" and not answered.is_set():
            print(item.content[0].transcript)
            answered.set()

    async def call():
        for colour in [b"\xff\0\0"] * 5 + [b"\0\0\xff"]:
            await asyncio.sleep(1.1)  # The service sends a frame each second at most.
            await worker.queue_frame(frames.InputImageRawFrame(colour * 320 * 240, (320, 240), "RGB"))
        await worker.queue_frame(frames.InputAudioRawFrame(os.urandom(24_000) + bytes(48_000), 24_000, 1))
        await answered.wait()
        await worker.cancel()

    llm.add_event_handler("on_conversation_item_updated", show)
    worker, runner = PipelineWorker(Pipeline([llm]), enable_rtvi=False), WorkerRunner()
    worker.add_event_handler("on_pipeline_error", lambda _, frame: print("Error:", frame.error))
    await runner.add_workers(worker)
    await asyncio.gather(runner.run(), call())


asyncio.run(main())
