"""vllm-omni's own socket handler, session manager, deploy file and plugin for a model, over scripted stages.

It runs in the `vllm_omni` environment of `make clients`, as `serve.py MODEL PORT RECORD_FILE TOKENIZER_FILE`. Only the
model and the engine process around it are ours. This leans on the package's private parts, hence its exact pin.
"""

import asyncio
import base64
import dataclasses
import json
import logging
import sys
import types
import uuid
from pathlib import Path

import uvicorn
from fastapi import FastAPI, WebSocket
from models import MODELS
from stand_ins import SamplingParams

# isort: split
from vllm_omni.config import stage_config
from vllm_omni.engine.duplex import contracts, messages
from vllm_omni.engine.duplex.plugin import load_duplex_plugin
from vllm_omni.engine.duplex.session.manager import DuplexSessionManager
from vllm_omni.entrypoints.duplex.serving import OmniDuplexSessionHandler
from vllm_omni.entrypoints.duplex_omni import DuplexOmni
from vllm_omni.outputs import OmniRequestOutput

MODEL, PORT, RECORD, TOKENIZER = MODELS[sys.argv[1]], int(sys.argv[2]), Path(sys.argv[3]), sys.argv[4]
DEPLOY = stage_config.resolve_deploy_yaml(Path(stage_config.__file__).parents[1] / "deploy" / MODEL.DEPLOY_FILE)


def record(**fields):
    with RECORD.open("a") as file:
        file.write(json.dumps(fields) + "\n")


class Stages(contracts.DuplexStagePort):
    stage_count = MODEL.STAGES

    def __init__(self):
        self.models, self._turn = {}, {}

    def sampling_defaults(self):
        return tuple(SamplingParams() for _ in range(self.stage_count))

    def ensure_request(self, context):
        pass

    async def submit(self, submission):
        context = submission.context
        if context.request_id not in self.models:
            self.models[context.request_id] = MODEL(context.runtime_config)
            runtime = dict(context.runtime_config)
            runtime["ref_samples"] = len(base64.b64decode(runtime.pop("ref_audio_data", ""))) // 4
            record(context=context.session_id, runtime=runtime)
        noted, results = self.models[context.request_id].step(submission.prompt, context.fence)
        record(unit=context.session_id, sampling=dataclasses.asdict(context.sampling_params[0]), **noted)
        due = asyncio.get_running_loop().time() + MODEL.LATENCY_S
        earlier = self._turn.get(context.session_id)
        self._turn[context.session_id] = asyncio.create_task(self._give(context, results, due, earlier))
        return contracts.DuplexStageSubmissionResult(context.request_id, context.stage_id, 0)

    async def _give(self, context, results, due, earlier):
        if earlier:
            await earlier
        await asyncio.sleep(due - asyncio.get_running_loop().time())
        identity = contracts.DuplexRequestIdentity(context.session_id, context.fence)
        for result in results:
            completion = types.SimpleNamespace(
                text=result.text,
                token_ids=list(result.token_ids),
                stop_reason=result.stop_reason,
                multimodal_output=result.multimodal,
            )
            output = OmniRequestOutput(
                request_id=context.request_id, outputs=[completion], finished=result.ends_request
            )
            where = contracts.DuplexOutputContext(
                identity, self.stage_count - 1, result.ends_segment, result.token_ids, result.multimodal
            )
            if runner := self.manager.runners.get(context.session_id):
                runner.on_stage_output(result.stage, output, None, request_id=context.request_id, context=where)
            # The socket's turn. Nothing waits for it in the real engine either, so its buffer can overflow.
            await asyncio.sleep(0.002)

    async def cleanup(self, request_ids, *, abort=False):
        pass

    async def abort_requests(self, request_ids):
        for request_id in request_ids:
            self.models.pop(request_id, None)


def encode(samples, rate, response_format, speed):
    assert response_format == "pcm"
    return None if samples is None else base64.b64encode((samples * 32768).astype("<i2").tobytes()).decode()


class Engine:
    """In place of the engine's process: it hands each message straight to the manager."""

    duplex_session_config = stage_config.DuplexSessionRuntimeConfig(**DEPLOY.get("duplex_session", {}))

    def __init__(self, omni):
        self._omni, self._waiting, stages = omni, {}, Stages()
        model_config = types.SimpleNamespace(
            model=MODEL.NAME,
            trust_remote_code=True,
            max_model_len=DEPLOY["stages"][0].get("max_model_len"),
            hf_config=types.SimpleNamespace(stt_cfg={}),
        )
        self._manager = stages.manager = DuplexSessionManager(
            plugin=load_duplex_plugin(f"vllm_omni.model_executor.models.{MODEL.PLUGIN}", encode),
            stage_port=stages,
            output_sink=self,
            result_sink=self,
            runtime_config=self.duplex_session_config,
            model_config=model_config,
        )

    def put_nowait(self, message):
        if isinstance(message, messages.DuplexSessionEventMessage) and message.event.type == "session.closed":
            record(ended=message.session_id)
        if not self._omni._route_engine_message(message):
            self._waiting.pop(message.control_id).set_result(message)

    async def put(self, message):
        self.put_nowait(message)

    async def _control(self, kind, session_id, *, timeout=None, control_id=None, **fields):  # noqa: ASYNC109
        control_id = control_id or uuid.uuid4().hex
        waiting = self._waiting[control_id] = asyncio.get_running_loop().create_future()
        self._manager.dispatch(kind(control_id=control_id, session_id=session_id, **fields))
        if not (result := await waiting).ok:
            raise messages.DuplexSessionError(result.error_message, code=result.error_code, session_id=session_id)
        return result

    def open_session_async(self, session_id, config, **fields):
        return self._control(messages.OpenDuplexSessionMessage, session_id, session_config=config, **fields)

    def close_session_async(self, session_id, **fields):
        return self._control(messages.CloseDuplexSessionMessage, session_id, **fields)

    def resume_session_async(self, session_id, **fields):
        record(resumed=session_id)
        return self._control(messages.ResumeDuplexSessionMessage, session_id, **fields)

    def touch_session_async(self, session_id, **fields):
        return self._control(messages.TouchDuplexSessionMessage, session_id, **fields)

    async def submit_command_async(self, session_id, command):
        self._manager.dispatch(messages.DuplexSessionCommandMessage(session_id=session_id, command=command))


def main():
    MODEL.install(TOKENIZER)
    omni = object.__new__(DuplexOmni)
    omni.model, omni._handles, omni._resume_compensations = MODEL.NAME, {}, set()
    omni._final_output_handler = lambda: None
    omni.engine = Engine(omni)
    handler, app = OmniDuplexSessionHandler(duplex_omni=omni), FastAPI()

    @app.websocket("/v1/realtime")
    async def realtime(socket: WebSocket):
        await handler.handle_realtime_session(socket)

    @app.get("/v1/models")
    async def models():
        return {"object": "list", "data": [{"id": MODEL.NAME, "object": "model", "root": MODEL.NAME}]}

    logging.basicConfig(level=logging.INFO)
    uvicorn.run(app, port=PORT, access_log=False)


main()
