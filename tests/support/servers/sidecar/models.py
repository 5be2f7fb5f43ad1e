"""A scripted model for each of vllm-omni's plugins. An object is one request's context, which a cancel throws away.

Each counts the stretches of sound that it has heard, and answers "heard N" when one has ended. Words in its
instructions change that: with "long" it goes on for a long time, and with `call:JSON` it makes that tool call first,
and says "told" and the tool's output when it has that. Its speech is the constant 0.25.

With "fail", PersonaPlex's stages fail. With "flood", it answers with more audio at once than the sidecar will hold.
"""

import base64
import dataclasses
import io
import json
import re
import types

import numpy as np
from PIL import Image
from stand_ins import provide
from tokenizers import Tokenizer


@dataclasses.dataclass
class StageResult:
    stage: int
    multimodal: dict = dataclasses.field(default_factory=dict)
    text: str = ""
    token_ids: tuple = ()
    stop_reason: int | None = None
    ends_segment: bool = False
    ends_request: bool = False


def samples_of(payload):
    return np.frombuffer(base64.b64decode(payload["audio"]), "<f4")


def is_loud(samples):
    return np.abs(samples).max() > 0.01


def speech(samples):
    return np.full(samples, 0.25, np.float32)


def colour_of(image):
    return ("red", "green", "blue")[int(np.argmax(image.convert("RGB").getpixel((0, 0))))]


def answer(heard, instructions):
    return [f"heard {heard}", *(f" word{index}" for index in range(1, 30 if "long" in instructions else 2))]


def ordered_call(instructions):
    return (order := re.search(r"call:(\{.*\})", instructions)) and order[1]


class MiniCpm:
    """Says a word in each unit of a second. Like the real one, it speaks on unless it is forced to listen."""

    NAME, DEPLOY_FILE, STAGES = "openbmb/MiniCPM-o-4_5", "minicpmo_4_5.yaml", 3
    PLUGIN = "minicpmo_4_5.duplex.plugin.MiniCPMO45DuplexPlugin"
    # The real stages take about this long over a unit.
    LATENCY_S = 0.3
    LISTEN = 151705

    @staticmethod
    def install(tokenizer_file):
        tokenizer = Tokenizer.from_file(tokenizer_file)
        words = types.SimpleNamespace(
            encode=lambda text, add_special_tokens: tokenizer.encode(text, add_special_tokens=add_special_tokens).ids,
            convert_tokens_to_ids=tokenizer.token_to_id,
        )
        provide(
            "vllm_omni.model_executor.models.minicpmo_4_5.duplex.plugin",
            _load_tokenizer=lambda model_config: words,
            # The checkpoint's own voice.
            load_default_prompt_audio=lambda model, revision: (speech(80_000), 16_000),
        )

    def __init__(self, runtime):
        self.instructions = runtime["instructions"] or ""
        self.heard, self.unanswered = 0, False
        self.words = [f"read {text}"] if (text := runtime.get("initial_user_text")) else []
        self.audio, self.turn = np.zeros(0, np.float32), 0

    def step(self, prompt, fence):
        """Return what to record of this step, and what the stages give."""
        payload = prompt["model_intermediate_buffer"]["duplex"]["payload"]
        forced = bool(payload.get("force_listen"))
        if is_loud(samples_of(payload)):
            self.heard, self.unanswered = self.heard + 1, True
        elif self.unanswered and not forced:
            self.words, self.unanswered = answer(self.heard, self.instructions), False
        said = self.words.pop(0) if self.words and not forced else None
        frames = [Image.open(io.BytesIO(base64.b64decode(frame))) for frame in payload.get("video_frames", ())]
        noted = {"forced": forced, "said": said, "frames": list(map(colour_of, frames))}
        meta = {"meta.duplex_turn_id": self.turn, "meta.duplex_epoch": fence.epoch}
        if said is None:
            meta["meta.listen_token_id"] = self.LISTEN
            return noted, [StageResult(0, meta, stop_reason=self.LISTEN, ends_segment=True)]
        self.audio = np.concatenate([self.audio, speech(24_000)])
        meta |= {"audio": self.audio, "sr": 24_000, "meta.tts_is_last_chunk": True, "meta.turn_end": not self.words}
        meta["meta.llm_output_text_utf8"] = np.frombuffer(said.encode(), np.uint8)
        self.turn += not self.words
        return noted, [StageResult(2, meta)]


class _Lockstep:
    """Gives a frame of audio for each frame that it hears, silent or not. It falls silent when it is spoken over."""

    LATENCY_S = 0.03
    FRAMES_PER_WORD, PAUSE_FRAMES = 3, 3

    def __init__(self, instructions):
        self.instructions = instructions
        self.heard, self.quiet_frames = 0, self.PAUSE_FRAMES
        # For each frame of speech to come, the word that begins in it, or "".
        self.speech = []

    def hear(self, prompt):
        """Return whether the frame is loud, and whether it ends the caller's turn."""
        if loud := is_loud(samples_of(prompt["model_intermediate_buffer"]["duplex"]["payload"])):
            self.heard += self.quiet_frames >= self.PAUSE_FRAMES
            self.speech = []
        self.quiet_frames = 0 if loud else self.quiet_frames + 1
        return bool(loud), self.quiet_frames == self.PAUSE_FRAMES

    def say(self, words):
        self.speech = [part for word in words for part in (word, *[""] * (self.FRAMES_PER_WORD - 1))]


class PersonaPlex(_Lockstep):
    NAME, DEPLOY_FILE, STAGES = "nvidia/personaplex-7b-v1", "personaplex.yaml", 2
    PLUGIN = "personaplex.duplex.plugin.PersonaPlexDuplexPlugin"

    @staticmethod
    def install(tokenizer_file):
        provide(
            "vllm_omni.model_executor.models.personaplex.duplex.stage0",
            personaplex_prefill_slots=lambda model, voice, persona: 60 + len(persona.split()),
        )

    def __init__(self, runtime):
        super().__init__(runtime["personaplex_persona"])
        self.audio, self.text = np.zeros(0, np.float32), ""

    def step(self, prompt, fence):
        if "fail" in self.instructions:
            raise RuntimeError("out of memory")
        loud, ends_turn = self.hear(prompt)
        if ends_turn:
            self.say(answer(self.heard, self.instructions))
        frames = 1000 if ends_turn and "flood" in self.instructions else 1
        self.audio = np.concatenate([self.audio, speech(1920 * frames) * bool(self.speech)])
        self.text += self.speech.pop(0) if self.speech else ""
        return {"loud": loud}, [StageResult(1, {"audio": self.audio, "sr": 24_000, "text": self.text})]


class _Vocabulary:
    """A tokenizer whose tokens are whole texts, numbered as they come."""

    def __init__(self):
        self.tokens = []

    def convert_tokens_to_ids(self, token):
        if token not in self.tokens:
            self.tokens.append(token)
        return self.tokens.index(token)

    def encode(self, text, add_special_tokens):
        return [self.convert_tokens_to_ids(text)]

    def decode(self, ids, skip_special_tokens=True):
        return "".join(self.tokens[each] for each in ids)


class Nemotron(_Lockstep):
    NAME, DEPLOY_FILE = "nvidia/NVIDIA-NemotronLabs-VoiceChat-11B", "nemotron_labs_voicechat_duplex.yaml"
    PLUGIN, STAGES = "nemotron_voicechat.duplex.plugin.NemotronVoiceChatDuplexPlugin", 3
    PAD, END, CALL_START, CALL_END = "<SPECIAL_12>", "</s>", "<SPECIAL_20>", "<SPECIAL_21>"
    vocabulary = _Vocabulary()

    @classmethod
    def install(cls, tokenizer_file):
        provide("transformers", AutoTokenizer=types.SimpleNamespace(from_pretrained=lambda *_, **__: cls.vocabulary))

    def __init__(self, runtime):
        super().__init__(runtime["instructions"])
        self.call_tokens, self.outputs_taken, self.was_speaking = [], 0, False

    def step(self, prompt, fence):
        loud, ends_turn = self.hear(prompt)
        if ends_turn and (call := ordered_call(self.instructions)):
            self.call_tokens = [self.CALL_START, f"<TOOLCALL>[{call}]</TOOLCALL>", self.CALL_END]
        elif ends_turn:
            self.say(answer(self.heard, self.instructions))
        outputs = self._take_outputs(prompt["model_intermediate_buffer"]["duplex"]["runtime_config"])
        if outputs:
            self.say(["told", *(f" {output}" for output in outputs)])
        is_speaking, id_of = bool(self.speech), self.vocabulary.convert_tokens_to_ids
        token = (self.speech.pop(0) or self.PAD) if is_speaking else self.END if self.was_speaking else self.PAD
        self.was_speaking = is_speaking
        channels = {
            "nvc_function_token": id_of(self.call_tokens.pop(0) if self.call_tokens else self.PAD),
            "nvc_function_response_consumed_generation": self.outputs_taken,
        }
        return {"loud": loud, "tool_outputs": outputs}, [
            StageResult(0, channels, token_ids=(id_of(token),), ends_segment=True),
            StageResult(2, {"audio": speech(1764) * is_speaking, "sr": 22_050}),
        ]

    def _take_outputs(self, runtime):
        new = [
            each for each in runtime.get("nvc_function_response_batches", ()) if each["generation"] > self.outputs_taken
        ]
        self.outputs_taken += len(new)
        texts = (self.vocabulary.decode(each["token_ids"]) for each in new)
        return [json.loads(re.sub("</?TOOL_RESPONSE>", "", text))[0] for text in texts]


class Qwen:
    """Answers a whole turn: its words first, and then half a second of speech for each.

    It repeats what it is told to say exactly. Like the real talker, it also gives speech for a tool call's markup.
    """

    NAME, DEPLOY_FILE, STAGES = "Qwen/Qwen3-Omni-30B-A3B-Instruct", "qwen3_omni_duplex.yaml", 3
    PLUGIN = "qwen3_omni.duplex.plugin.Qwen3OmniDuplexPlugin"
    LATENCY_S = 0.02

    @staticmethod
    def install(tokenizer_file):
        def apply_chat_template(messages, tools=(), **how):
            return json.dumps({"messages": messages, "tools": [tool["function"]["name"] for tool in tools]})

        processor = types.SimpleNamespace(apply_chat_template=apply_chat_template)
        provide("transformers", AutoProcessor=types.SimpleNamespace(from_pretrained=lambda *_, **__: processor))

    def __init__(self, runtime):
        self.instructions = runtime["instructions"] or ""

    def step(self, prompt, fence):
        given, media = json.loads(prompt["prompt"]), prompt["multi_modal_data"]
        given["audio_ms"] = [len(samples) * 1000 // rate for samples, rate in media.get("audio", ())]
        given["images"] = list(map(colour_of, media.get("image", ())))
        last = "".join(part.get("text", "") for part in given["messages"][-1]["content"])
        if exact := re.search(r"nothing else: (.*)\)", last):
            words = re.findall(r" ?\S+", exact[1])
        elif output := re.search(r"<tool_response>\n(.*)\n</tool_response>", last):
            words = ["told", f" {output[1]}"]
        elif given["tools"] and (call := ordered_call(self.instructions)):
            words = ["<tool_call>", call, "</tool_call>"]
        else:
            words = answer(len(given["audio_ms"]), self.instructions)
        spoken = [StageResult(2, {"audio": speech(12_000), "sr": 24_000}) for _ in words]
        spoken[-1].ends_request = True
        return given, [*(StageResult(0, text=word) for word in words), *spoken]


MODELS = {"minicpm-o": MiniCpm, "personaplex": PersonaPlex, "nemotron-voicechat": Nemotron, "qwen3-omni": Qwen}
