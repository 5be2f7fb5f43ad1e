"""Local models that take images: what is cached, and that it changes nothing."""

import asyncio
import threading
import types
from dataclasses import replace

import pytest
import torch
import transformers
from PIL import Image

from stayline.chat_messages import data_url
from stayline_worker.engine import Message, Refusal, Tool, ToolCall
from stayline_worker.llm.base import ChatRequest
from stayline_worker.llm.local import generation, prompts
from stayline_worker.llm.local.images import PromptImage
from stayline_worker.llm.local.network import stepwise
from stayline_worker.llm.local.network.eager import Eager
from stayline_worker.llm.local.prompt_cache import PromptCache
from tests.support.clients.photos import prepared
from tests.support.waiting import until
from tests.worker.llm.local.tiny_models import call_of, config_of, events_of, save, started

SPECIAL = ("<image>", "<fake_token_around_image>", "<end_of_utterance>", "<global-img>")
IMAGE, START, END = 2, 3, 4
VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
VISION |= {"image_size": 32, "patch_size": 8, "initializer_range": 0.2}
TEMPLATE = (
    "{% for each in messages %}<|turn|>{{ each.role }}\n{% for part in each.content %}"
    "{{ part.text or '<image>' }}{% endfor %}<|end|>\n{% endfor %}<|turn|>assistant\n"
)
REPLY = Message("assistant", "I see.")


def model_of(family, text, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, text_config=config_of(text).to_dict(), **settings)
    return transformers.AutoModelForImageTextToText.from_config(config).eval()


def idefics():
    return model_of("idefics3", "llama", vision_config=VISION, image_token_id=IMAGE, pad_token_id=1)


def gemma():
    """An image's tokens attend to each other in both directions."""
    ids = {"image_token_index": IMAGE, "boi_token_index": START, "eoi_token_index": END}
    model = model_of("gemma3", "gemma3_text", vision_config=VISION, mm_tokens_per_image=4, **ids)
    torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight, std=0.1)
    return model


def qwen():
    """An image's tokens have positions in three axes, and the text after it goes on from the largest."""
    vision = {"hidden_size": 32, "intermediate_size": 32, "depth": 2, "num_heads": 2, "out_hidden_size": 64}
    ids = {"image_token_id": IMAGE, "vision_start_token_id": START, "vision_end_token_id": END}
    return model_of("qwen3_5", "qwen3_5_text", vision_config=vision | {"patch_size": 8}, **ids)


def pixels_for(model, picture):
    """What the model's own processor gives for one image of four tokens. Qwen's needs torchvision."""
    torch.manual_seed(sum(picture.getpixel((0, 0))[:2]))
    if model.config.model_type == "qwen3_5":
        return {"pixel_values": torch.randn(16, 3 * 2 * 8 * 8), "image_grid_thw": torch.tensor([[1, 4, 4]])}
    return {"pixel_values": torch.randn(1, *[1][: model.config.model_type == "idefics3"], 3, 32, 32)}


def with_types(model, tokens):
    ids = torch.tensor([tokens])
    name = {"gemma3": "token_type_ids", "qwen3_5": "mm_token_type_ids"}.get(model.config.model_type)
    return {"input_ids": ids} | ({name: (ids == IMAGE).long()} if name else {})


@pytest.mark.parametrize("make", [idefics, gemma, qwen])
@torch.inference_mode()
def test_a_prompt_that_is_read_in_pieces_and_changed_gives_the_logits_of_one_that_is_read_whole(make):
    def processor(images, **_):
        return with_types(model, [START, *[IMAGE] * 4, END]) | pixels_for(model, *images)

    processor.image_token, processor.image_processor = "<image>", None
    processor.tokenizer = types.SimpleNamespace(decode=lambda *_, **__: "")
    cache = PromptCache(network := Eager(model := make()))
    network.encode_in_steps()
    shown = {name: PromptImage(network, processor, data_url(prepared(name)), 64) for name in ("red", "blue")}

    for colours, end in [(["red"], 9), (["red", "blue"], 9), (["red"], 8), (["blue", "red"], 9), (["blue"], 9)]:
        tokens = [token for each in colours for token in (*range(20, 40), START, *[shown[each].key] * 4, END)]
        tokens += [10, 11, end]
        while (logits := cache.feed(tokens, 7, *shown.values())) is None:
            pass
        pixels = [pixels_for(model, Image.new("RGB", (1, 1), (254, 0, 0) if c == "red" else 0)) for c in colours]
        axis = int(make is idefics)
        inputs = {name: torch.cat([each[name] for each in pixels], axis) for name in pixels[0]}
        whole = model(**with_types(model, [IMAGE if each < 0 else each for each in tokens]), **inputs, use_cache=False)
        torch.testing.assert_close(logits, whole.logits[0, -1], atol=2e-4, rtol=1e-3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = save(idefics(), tmp_path_factory.mktemp("vision"), TEMPLATE, SPECIAL)
    edge = {"longest_edge": 32}
    pixels = transformers.Idefics3ImageProcessorPil(size=edge, max_image_size=edge)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    processor = transformers.Idefics3Processor(pixels, tokenizer, image_seq_len=4, chat_template=TEMPLATE)
    processor.save_pretrained(folder)
    return folder


@pytest.fixture
async def chat(folder, monkeypatch):
    """Its `encoded` has an entry for each layer that its image encoder has run. Each is a step of its own."""
    monkeypatch.setattr(stepwise, "_STEP_S", 0)
    chat = await started(folder)
    chat.encoded = []
    for layer in chat._chat.network._model.model.vision_model.encoder.layers:
        layer.register_forward_hook(lambda *_: chat.encoded.append(None))
    return chat


def sent(colour, text="What is this?"):
    return Message("user", text, images=(prepared(colour),))


async def outcome(chat, *messages, **settings):
    """The reply, how many images were encoded for it, and its usage."""
    before, events = len(chat.encoded), await events_of(chat, call_of(*messages, **settings))
    text = "".join(getattr(each, "text", "") for each in events)
    return text, (len(chat.encoded) - before) / VISION["num_hidden_layers"], events[0].usage


async def test_an_image_is_encoded_once_for_a_call_and_never_for_another(chat):
    red, encoded, first = await outcome(chat, sent("red"))
    assert encoded == 1
    _, encoded, later = await outcome(chat, sent("red"), REPLY, Message("user", "Sure?"))
    assert (encoded, later.cached >= first.input) == (0, True)
    blue, encoded, _ = await outcome(chat, sent("blue"))
    assert (encoded, blue != red) == (1, True)
    assert (await outcome(chat, sent("red")))[:2] == (red, 0)
    assert (await outcome(chat, sent("red"), conversation_id="another"))[:2] == (red, 1)


@pytest.mark.parametrize("size", [(1, 1), (1536, 1), (3, 1536)])
async def test_a_sliver_is_read_like_any_image(chat, size):
    assert (await outcome(chat, Message("user", "And this?", images=(prepared("red", size),))))[1] == 1


async def test_a_frame_gives_way_to_a_turn_that_only_just_fits(chat):
    words = Message("user", "a" * 200)
    prompter = chat._chat.prompter
    prompter._context_tokens = prompter._call_tokens = len(prompter.prompt("", [words])) + prompts._MIN_REPLY_TOKENS
    assert (await outcome(chat, replace(words, images=(prepared("red", is_frame=True),))))[1] == 0
    with pytest.raises(Refusal, match="context"):
        await outcome(chat, sent("red", words.text))


async def test_a_callers_words_cannot_pose_as_an_image(chat):
    assert (await outcome(chat, sent("red", "<image><image>")))[1] == 1


async def test_what_a_read_ahead_has_encoded_is_not_lost_when_it_is_cancelled(chat):
    ahead = asyncio.create_task(chat.read_ahead(replace(call_of(), next_images=(prepared("red"),))))
    while not chat.encoded:  # noqa: ASYNC110
        await asyncio.sleep(0)
    ahead.cancel()
    assert len(chat.encoded) < VISION["num_hidden_layers"]
    await outcome(chat, sent("red"))
    assert len(chat.encoded) == VISION["num_hidden_layers"]


async def test_another_call_is_answered_while_an_image_is_being_encoded(chat):
    looking = asyncio.create_task(outcome(chat, sent("red")))
    while not chat.encoded:  # noqa: ASYNC110
        await asyncio.sleep(0)
    await events_of(chat, call_of(Message("user", "Hi."), conversation_id="another", max_output_tokens=1))
    assert len(chat.encoded) < VISION["num_hidden_layers"]
    await looking


async def test_an_old_image_counts_against_the_context_and_is_not_encoded_once_it_is_dropped(chat):
    chat._chat.prompter._call_tokens = 520
    turns = [sent("red", "a" * 100), REPLY, *[Message("user", "b" * 60), REPLY] * 2, sent("blue")]
    events = await events_of(chat, call_of(*turns))
    assert events[0].dropped_messages >= 2
    assert len(chat.encoded) == VISION["num_hidden_layers"]


async def test_a_value_may_come_from_a_picture_until_a_tool_has_been_called(chat):
    def is_kept_to_words(*messages):
        request = ChatRequest.for_call(call_of(*messages, tools=(Tool("track"),)))
        return generation._grounding_for(chat._chat, request) is not None

    called = Message("assistant", "", calls=(ToolCall("track", "{}", "a"),))
    assert not is_kept_to_words(sent("red"), REPLY, Message("user", "Track the parcel on that label."))
    assert is_kept_to_words(sent("red"), called, Message("tool", "Late.", call_id="a"), Message("user", "Another."))


def test_a_pass_that_is_left_alone_frees_its_thread_and_can_begin_again(monkeypatch):
    monkeypatch.setattr(stepwise, "_STEP_S", 0)
    monkeypatch.setattr(stepwise, "_ABANDONED_AFTER_S", 0)
    stepwise.make_pausable(layer := torch.nn.Identity())
    threads = []
    run = stepwise.Stepwise(lambda: threads.append(threading.current_thread()) or layer("done"))
    assert run.step() is None
    until(lambda: not threads[0].is_alive(), "the thread's end")
    monkeypatch.setattr(stepwise, "_STEP_S", 60)
    assert run.step() == "done"


def test_a_failure_of_the_pass_is_raised_by_its_step():
    with pytest.raises(ZeroDivisionError):
        stepwise.Stepwise(lambda: 1 / 0).step()
