"""Which model answers a turn with images, with the real classifier."""

import asyncio
from dataclasses import replace

import pytest

from stayline.chat_messages import image_part
from stayline.domain.config import Tool
from stayline_worker.engine import EngineOptions, Message, Refusal, ToolCall
from stayline_worker.inference import files
from stayline_worker.inference.scheduler import Scheduler
from stayline_worker.llm import LLM, Delta
from stayline_worker.llm.image_routing import ImageRouter
from stayline_worker.llm.images import images_in
from stayline_worker.llm.jobs import ChatTextModel
from stayline_worker.llm.quotes import Quote
from stayline_worker.text import Prompt
from tests.support.clients.photos import prepared
from tests.worker.llm.talking import request
from tests.worker.llm.test_images import REPLY, filmed, sent

pytestmark = pytest.mark.models

TOOLS = (Tool("book_table"),)
CALLED = [Message("assistant", "", calls=(ToolCall("book_table", "{}", "a"),)), Message("tool", "Done.", call_id="a")]


class Named(LLM):
    """Says its name, and notes what it was to read ahead."""

    def __init__(self, name, *, sees_images):
        super().__init__(EngineOptions())
        self.name, self.sees_images, self.looks_only_if_asked, self.read = name, sees_images, sees_images, []

    async def generate(self, request):
        yield Delta(self.name)

    async def read_ahead(self, call):
        self.read.append(len(images_in(call.messages)) + len(call.next_images))


def two_models():
    return ImageRouter(Named("chat", sees_images=False), Named("vision", sees_images=True))


@pytest.fixture(scope="module")
def started():
    asyncio.run((router := two_models()).start(Scheduler("chat")))
    return router


@pytest.fixture
def router(started):
    started.chat, started.vision = Named("chat", sees_images=False), Named("vision", sees_images=True)
    return started


async def routed(router, *messages, **settings):
    model, call = await router.route(request(list(messages), **settings))
    return model.name, len(images_in(call.messages))


@pytest.mark.parametrize(
    "words",
    [
        "What have I got in my hands?",
        "Good morning. I found something in the garden. What kind of beetle is this?",
        "¿Qué hay en la imagen?",
        "Que voyez-vous sur la table ?",
        "Welche Farbe hat mein Pullover?",
        "请描述这张照片。",
    ],
)
async def test_a_question_about_the_view_goes_to_the_vision_model(router, words):
    assert await routed(router, filmed("red", words)) == ("vision", 1)


@pytest.mark.parametrize("words", ["What is the capital of Kenya?", "Einen Tisch für zwei, bitte.", "Sí, gracias."])
async def test_any_other_turn_stays_with_the_chat_model_which_gets_no_image(router, words):
    assert await routed(router, sent("red"), REPLY, filmed("blue", words)) == ("chat", 0)


async def test_a_follow_up_goes_where_the_turn_before_it_went(router):
    follow_ups = (REPLY, Message("user", "Tell me a bit more."), REPLY, filmed("red", "Are you quite sure?"))
    assert await routed(router, Message("user", "What do you see?"), *follow_ups) == ("vision", 1)
    assert await routed(router, Message("user", "Who wrote Faust?"), *follow_ups) == ("chat", 0)
    assert await routed(router, Message("user", "What do you see?"), *CALLED, *follow_ups) == ("chat", 0)


async def test_words_that_come_with_an_upload_are_about_it_unless_they_plainly_are_not(router):
    assert await routed(router, sent("red", text="Any thoughts?")) == ("vision", 1)
    assert await routed(router, sent("red", text=""), filmed("blue", "Can I wash it hot?")) == ("vision", 1)
    assert await routed(router, sent("red", text="Please cancel my appointment on Friday.")) == ("chat", 0)
    model, call = await router.route(request([sent("red", text="")]))
    assert (model.name, call.messages[-1].text) == ("vision", "What is in this picture?")


async def test_the_same_question_about_a_new_frame_is_not_shown_its_earlier_answer(router):
    before = [Message("user", "I am Ana."), REPLY, Message("user", "What is this?"), Message("assistant", "A circle.")]
    _, call = await router.route(request([*before, asked := filmed("blue", "And what is this?")]))
    assert list(call.messages) == [*before[:2], asked]


async def test_tools_and_their_outputs_are_the_chat_models(router):
    asked = filmed("red", "What is this?")
    assert await routed(router, asked, tools=TOOLS, tool_choice="required") == ("chat", 0)
    assert await routed(router, asked, *CALLED, tools=TOOLS) == ("chat", 0)
    model, call = await router.route(request([Message("user", "Book."), *CALLED, REPLY, asked], tools=TOOLS))
    assert (model.name, call.config.tool_choice) == ("vision", "none")
    assert not any(each.calls or each.role == "tool" for each in call.messages)


async def test_no_sentence_from_an_agents_files_takes_the_place_of_a_look(router):
    quote = Message("system", Quote("Sorry, I don't know that.", is_firm=True).as_note())
    _, call = await router.route(request([quote, filmed("red", "What is this?")]))
    assert [each.role for each in call.messages] == ["user"]


async def test_a_chat_model_that_sees_keeps_its_uploads_and_gets_a_frame_only_if_asked(router):
    router.chat, router.vision = router.vision, None
    assert await routed(router, sent("red"), REPLY, filmed("blue", "When do you close?")) == ("vision", 1)
    assert await routed(router, sent("red"), REPLY, filmed("blue", "What is this?")) == ("vision", 2)


async def test_an_upload_is_read_ahead_at_once_and_a_frame_once_the_words_are_about_it(router):
    filming = replace(request([]), next_images=(prepared("red", is_frame=True),))
    for words in ("", "What is this", "I would like to book a table"):
        await router.read_ahead(replace(filming, next_words=words))
    assert router.vision.read == []
    await router.read_ahead(replace(filming, next_words="Can you see what I am holding"))
    await router.read_ahead(request([sent("red", "blue", text="")]))
    assert router.vision.read == [1, 2]
    assert router.chat.read == [0] * 5


async def test_a_job_goes_to_the_vision_model_just_if_it_has_an_image(router):
    async def answer(content, **fields):
        prompt = Prompt("resp_1", [{"role": "user", "content": content}], **fields)
        return "".join([piece.text async for piece in jobs.complete(prompt)])

    jobs, picture = ChatTextModel(router.chat, router=router), [image_part(prepared("red"))]
    assert "images" in jobs.offer.features
    assert (await answer("What is this?"), await answer(picture)) == ("chat", "vision")
    with pytest.raises(Refusal, match="takes no 'stop'"):
        await answer(picture, sampling={"stop": ["."]})


async def test_without_the_classifier_every_turn_with_an_image_is_about_it(monkeypatch, caplog):
    monkeypatch.setattr(files, "can_have", lambda _: False)
    await (router := two_models()).start(Scheduler("chat"))
    assert "Cannot fetch" in caplog.text
    assert await routed(router, filmed("red", "When do you close?")) == ("vision", 1)
