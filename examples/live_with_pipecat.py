"""A Pipecat pipeline around `OpenAILiveLLMService`. The caller takes the place of a transport."""

import asyncio

from loguru import logger
from pipecat.adapters.llm.schemas.function_schema import FunctionSchema
from pipecat.adapters.llm.schemas.tools_schema import ToolsSchema
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.openai.live.llm import OpenAILiveLLMService
from pipecat.services.openai.responses.llm import OpenAIResponsesLLMService
from pipecat.workers.runner import WorkerRunner

from caller import RATE, WEATHER
from live_caller import GREETING, LiveCaller


class Loudspeaker(FrameProcessor):
    def __init__(self, caller):
        super().__init__()
        self._caller = caller

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if isinstance(frame, frames.OutputAudioRawFrame):
            self._caller.play(frame.audio)
        await self.push_frame(frame, direction)


async def main():
    caller, started = LiveCaller(), asyncio.Event()
    logger.disable("pipecat")
    schema = WEATHER["parameters"]
    weather = FunctionSchema(WEATHER["name"], WEATHER["description"], schema["properties"], schema["required"])
    backend = OpenAILiveLLMService.ResponsesDelegation(
        settings=OpenAIResponsesLLMService.Settings(model="gpt-5.6-luna")
    )
    llm = OpenAILiveLLMService(base_url=f"{caller.url}/v1/live/sessions", api_key="any", delegation=backend)

    async def get_weather(params):
        await params.result_callback(caller.get_weather(**params.arguments))

    async def speak():
        await worker.queue_frame(frames.LLMRunFrame())
        await started.wait()
        async for pcm in caller.microphone():
            await worker.queue_frame(frames.InputAudioRawFrame(pcm, RATE, num_channels=1))
            if caller.satisfied.is_set():
                break
        await worker.stop_when_done()

    llm.register_function("get_weather", get_weather)
    llm.add_event_handler("on_session_started", lambda *_: started.set())
    messages = [
        {"role": "system", "content": "You are a helpful assistant."},
        {"role": "developer", "content": GREETING},
    ]
    user, assistant = LLMContextAggregatorPair(LLMContext(messages, tools=ToolsSchema([weather])))
    user.add_event_handler("on_user_turn_message_added", lambda _, message: caller.said(message.content))
    assistant.add_event_handler("on_assistant_turn_stopped", lambda _, message: caller.heard(message.content))
    worker = PipelineWorker(Pipeline([user, llm, Loudspeaker(caller), assistant]), enable_rtvi=False)
    worker.add_event_handler("on_pipeline_error", lambda _, frame: print("Error:", frame.error))
    runner = WorkerRunner()
    await runner.add_workers(worker)
    await asyncio.gather(runner.run(), speak())


asyncio.run(main())
