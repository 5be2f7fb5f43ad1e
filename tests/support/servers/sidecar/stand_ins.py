"""What vllm-omni's session stack imports of a GPU server. Import this module before any of `vllm_omni`."""

import base64
import copy
import dataclasses
import importlib.abc
import importlib.machinery
import importlib.util
import io
import json
import logging
import sys
import types
import wave
from pathlib import Path

import numpy as np
import yaml

_LIBRARIES = ("torch", "vllm", "transformers", "omegaconf")
_OWN_MODULES = (
    *("entrypoints.async_omni", "engine.duplex_omni_engine", "inputs.data", "core", "config.endpoint_policy"),
    *("config.speech_cache", "model_executor.models.minicpmo_4_5.minicpmo_4_5_code2wav"),
    "model_executor.models.personaplex.duplex.stage0",
)
# Their `__init__`s import the GPU stack, and are left unrun.
_PACKAGES = (
    *("", ".engine", ".config", ".model_executor.models"),
    *(f".model_executor.models.{model}" for model in ("qwen3_omni", "personaplex", "nemotron_voicechat")),
)


class _Hollow(types.ModuleType):
    """A module that has an empty class under every name."""

    __path__ = ()

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        setattr(self, name, type(name, (), {}))
        return getattr(self, name)


class _GpuModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path, target=None):
        own = name.removeprefix("vllm_omni.")
        if name.partition(".")[0] in _LIBRARIES or any(f"{own}.".startswith(f"{each}.") for each in _OWN_MODULES):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return _Hollow(spec.name)

    def exec_module(self, module):
        pass


class MediaConnector:
    def __init__(self, **limits):
        pass

    async def fetch_audio_async(self, url):
        with wave.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) as file:
            return np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768, file.getframerate()


@dataclasses.dataclass
class SamplingParams:
    max_tokens: int = 0
    min_tokens: int = 1
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    repetition_penalty: float = 1.0

    def clone(self):
        return copy.copy(self)


@dataclasses.dataclass
class RequestOutput:
    request_id: str = ""
    outputs: list = dataclasses.field(default_factory=list)
    finished: bool = False
    prompt: str | None = None
    prompt_token_ids: list | None = None


class HermesParser:
    def __init__(self, tokenizer):
        pass

    def extract_tool_calls(self, text, request):
        try:
            function = types.SimpleNamespace(
                **json.loads(text.removeprefix("<tool_call>").removesuffix("</tool_call>"))
            )
        except ValueError:
            return types.SimpleNamespace(tools_called=False)
        return types.SimpleNamespace(tools_called=True, tool_calls=[types.SimpleNamespace(function=function)])


def _partial_tag_overlap(text, tag):
    return next((size for size in range(len(tag) - 1, 0, -1) if text.endswith(tag[:size])), 0)


def provide(module, **members):
    vars(importlib.import_module(module)).update(members)


sys.meta_path.insert(0, _GpuModules())
for package in _PACKAGES:
    spec = importlib.util.find_spec(f"vllm_omni{package}")
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
provide("vllm.logger", init_logger=logging.getLogger)
provide("vllm.multimodal.media", MediaConnector=MediaConnector)
provide("vllm.sampling_params", SamplingParams=SamplingParams, RequestOutputKind=types.SimpleNamespace(DELTA="delta"))
provide("vllm.outputs", RequestOutput=RequestOutput)
provide("vllm.tool_parsers.hermes_tool_parser", Hermes2ProToolParser=HermesParser)
provide("vllm.tool_parsers.utils", partial_tag_overlap=_partial_tag_overlap)
provide(
    "vllm_omni.config.yaml_util", load_yaml_config=lambda path: yaml.safe_load(Path(path).read_text()), to_dict=dict
)
