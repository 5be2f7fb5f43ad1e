"""A call's images, behind each kind of chat server: those that see, those that do not, and those with a limit."""

from dataclasses import replace

import pytest

from stayline.chat_messages import bytes_at
from stayline.domain.config import Tool
from stayline_worker.engine import EngineError, EngineOptions, Message, Notice, ToolCall
from stayline_worker.engines.omni import OmniChat
from stayline_worker.llm import LLM, Delta
from stayline_worker.llm.wordless_turns import only_noise, resuming
from stayline_worker.plugins.providers import LLM_SEAM, WithFallback
from tests.support.clients.photos import colour_of, prepared
from tests.support.servers.backend import failure
from tests.support.servers.chat_servers import (
    EVERY_KIND,
    IMAGE_TOKENS,
    ChatServer,
    LlamaCpp,
    LmStudio,
    Ollama,
    OpenAi,
    OpenRouter,
    Vllm,
    images_in,
)
from tests.support.sounds import noise
from tests.worker.llm.talking import answer, chat_for, request, text_of

REPLY = Message("assistant", "I see.")


def sent(*colours, text="What is this?"):
    return Message("user", text, images=tuple(map(prepared, colours)))


def filmed(colour, text="Hello."):
    return Message("user", text, images=(prepared(colour, is_frame=True),))


def colours(body):
    return [colour_of(bytes_at(url)) for url in images_in(body)]


def problems(said):
    return [each.problem for each in said if isinstance(each, Notice) and each.problem]


@pytest.mark.parametrize("kind", EVERY_KIND)
async def test_a_server_that_sees_gets_each_image_in_its_place(backend, kind):
    kind(backend)
    chat = await chat_for(backend)
    said = await answer(chat, request([sent("red", text=""), REPLY, filmed("blue", "And now?")]))
    assert chat.sees_images
    assert (text_of(said), problems(said)) == ("Hello there.", [])
    (body,) = backend.requests
    assert colours(body) == ["red", "blue"]
    assert [part["type"] for part in body["messages"][0]["content"]] == ["image_url"]
    assert body["messages"][2]["content"][1] == {"type": "text", "text": "And now?"}


@pytest.mark.parametrize("kind", [Vllm, LlamaCpp, Ollama])
async def test_a_server_that_can_say_that_it_is_blind_is_asked_at_the_start(backend, kind):
    kind(backend).max_images = 0
    chat = await chat_for(backend)
    assert not chat.sees_images
    assert "images" not in chat.offer().features


@pytest.mark.parametrize(("features", "sees"), [("tools", False), ("tools,images", True)])
async def test_the_operators_features_say_whether_a_server_sees(backend, features, sees):
    OpenAi(backend)
    assert (await chat_for(backend, llm_features=features)).sees_images is sees


@pytest.mark.parametrize("kind", [*EVERY_KIND, OpenRouter])
async def test_a_refusal_is_told_once_and_the_call_goes_on_with_a_model_that_knows_it_cannot_see(backend, kind):
    (server := kind(backend)).max_images = 0
    backend.beside = {}  # As behind a proxy.
    chat = await chat_for(backend)
    first = await answer(chat, request([sent("red")]))
    (problem,) = problems(first)
    assert (problem.code, problem.param) == ("invalid_input_modality", "item.content")
    assert problem.message.rpartition(": ")[2] in str(server.image_error().body)
    assert text_of(first) == "Hello there."
    assert [colours(body) for body in backend.requests if colours(body)] == [["red"]]

    backend.reset()
    later = await answer(chat, request([sent("red"), REPLY, Message("user", "Thanks.")]))
    assert (text_of(later), problems(later)) == ("Hello there.", [])
    (body,) = backend.requests
    assert "you cannot see it" in body["messages"][0]["content"]
    assert body["messages"][0]["content"].endswith("What is this?")


async def test_a_refusal_in_unknown_words_costs_a_frame_but_is_not_held_against_other_calls(backend):
    (server := ChatServer(backend)).max_images = 0
    chat = await chat_for(backend)
    said = await answer(chat, request([filmed("red")]))
    assert text_of(said) == "Hello there."
    assert [each.param for each in problems(said)] == ["video_frames"]
    server.max_images = 1
    await answer(chat, request([filmed("blue")]))
    assert colours(backend.requests[-1]) == ["blue"]


async def test_a_client_cannot_blind_a_server_with_words_that_its_error_repeats(backend):
    OpenAi(backend)
    chat = await chat_for(backend)
    backend.replies += [failure(400, "Invalid logit_bias: 'is not a multimodal model'")] * 2
    with pytest.raises(EngineError, match="logit_bias"):
        await answer(chat, request([sent("red")]))
    await answer(chat, request([sent("blue")]))
    assert colours(backend.requests[-1]) == ["blue"]


async def test_a_server_that_is_busy_keeps_its_images_and_fails_as_ever(backend):
    LmStudio(backend)
    chat = await chat_for(backend)
    backend.replies += [failure(429, "Slow down.")] * 3
    with pytest.raises(EngineError, match="Slow down"):
        await answer(chat, request([sent("red")]))
    assert all(map(colours, backend.requests))


@pytest.mark.parametrize(
    ("kind", "limit", "messages", "kept", "lost"),
    [
        (Vllm, 2, [sent("red"), REPLY, sent("green"), REPLY, filmed("blue")], ["green", "blue"], []),
        (Vllm, 1, [sent("red"), filmed("blue")], ["red"], ["video_frames"]),
        (Vllm, 2, [sent("red", "green", "blue")], ["green", "blue"], ["item.content"]),
        (Vllm, 1, [sent("red"), REPLY, sent("red")], ["red"], []),
        (Ollama, 1, [sent("red", "green")], ["green"], ["item.content"]),
    ],
)
async def test_a_limit_keeps_what_was_just_sent_and_then_the_frame(backend, kind, limit, messages, kept, lost):
    kind(backend).max_images = limit
    chat = await chat_for(backend)
    for requests in (2, 1):
        backend.reset()
        said = await answer(chat, request(messages))
        assert colours(backend.requests[-1]) == kept
        assert [each.param for each in problems(said)] == lost
        assert len(backend.requests) == requests


async def test_a_frame_that_does_not_fit_the_context_costs_neither_the_turn_nor_the_history(backend):
    class Small(LlamaCpp):
        context = IMAGE_TOKENS

    Small(backend)
    said = await answer(await chat_for(backend), request([Message("user", "I am Ada."), REPLY, filmed("red")]))
    assert text_of(said) == "Hello there."
    assert backend.requests[-1]["messages"][0]["content"] == "I am Ada."


async def test_a_required_tool_is_called_and_the_refusal_still_told(backend):
    LmStudio(backend).max_images = 0
    asked = request([sent("red")], tools=(Tool("look_up", "", {"type": "object"}),), tool_choice="required")
    said = await answer(await chat_for(backend), asked)
    assert [each.name for each in said if isinstance(each, ToolCall)] == ["look_up"]
    assert len(problems(said)) == 1


async def test_a_fallback_that_takes_only_text_is_told_of_the_image(backend):
    class TextOnly(LLM):
        async def generate(self, request):
            yield Delta(request.conversation[-1]["content"])

    OpenAi(backend)
    first = await chat_for(backend, lambda options: LLM_SEAM.remote(options, "--llm-url", False))
    backend.replies.append(failure(503))
    chat = WithFallback(first, TextOnly(EngineOptions()), LLM_SEAM)
    assert "you cannot see it" in text_of(await answer(chat, request([sent("red")])))


async def test_an_omni_model_gets_the_image_before_the_turns_audio(backend):
    Vllm(backend)
    chat = await chat_for(backend, OmniChat)
    turn = replace(filmed("red", ""), audio=noise(200))
    assert text_of([each async for each in chat.respond(request([turn], modality="text"))]) == "Hello there."
    assert [part["type"] for part in backend.requests[0]["messages"][0]["content"]] == ["image_url", "input_audio"]


def test_an_upload_without_words_is_a_turn_and_a_frame_without_words_is_noise():
    assert not only_noise(request([REPLY, sent("red", text="")]))
    assert not only_noise(request([REPLY, sent("red", text=""), filmed("red", "")]))
    assert only_noise(request([sent("red", text=""), REPLY, filmed("red", "")]))
    uploaded, coughed = (
        replace(request([Message("user", "Go on."), REPLY, last]), after_interruption=True)
        for last in (sent("red", text=""), filmed("red", ""))
    )
    assert resuming(uploaded) == uploaded
    assert resuming(coughed).spoken_text == REPLY.text
