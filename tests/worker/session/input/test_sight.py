"""Images and frames in the core: which turn takes which, what a model is shown, and what is stored."""

import pytest
from msgspec.structs import replace

from stayline.domain import commands, events
from stayline.domain.items import MessageItem, Text
from stayline.domain.limits import MAX_HELD_FRAMES, MAX_IMAGES, MAX_UNFED_IMAGES
from stayline_worker.engine import Judgement, Notice, Problem
from stayline_worker.session import needs
from tests.support.clients.photos import colour_of, encoded, prepared
from tests.support.sounds import noise, silence
from tests.worker.session.driver import DUPLEX, Driver, kinds, only

SEES = {"sees_images": True}


def upload(*colours, text="", item_id="", size=(64, 48)):
    content = [Text(text)] if text else []
    return commands.CreateItem(MessageItem(item_id, "user", (*content, *(prepared(each, size) for each in colours))))


def frame(colour, size=(64, 48)):
    return commands.ShowFrame(prepared(colour, size, is_frame=True))


def shown(messages):
    return [[colour_of(image.data) for image in each.images] for each in messages if each.role == "user"]


def answer(driver):
    """Have the reply that is due made and played. Return its request."""
    if driver.need(needs.TranscribeTurn):
        driver.transcribe("What is this?")
    if not driver.due:
        driver.respond()
    request = driver.request
    driver.say("Well.", 100)
    driver.finish()
    driver.wait(1000)
    return request


def speak(driver, *during):
    driver.hear(noise(300))
    for command in during:
        driver.send(command)
        driver.hear(noise(300))
    driver.hear(silence(700))
    return shown(answer(driver).messages)


class TestUploads:
    def test_the_model_gets_the_bytes_and_no_event_or_item_has_them(self):
        driver = Driver(can=SEES)
        added = only(driver.send(upload("red", text="Look.")), events.ItemAdded)
        changes = driver.session.take_changes()
        assert [image.data for image in added.item.images] == [b""]
        assert changes.images == {prepared("red").id: prepared("red").data}
        assert len(changes.items[added.item.id]) < 300
        (message,) = answer(driver).messages
        assert (message.text, message.images) == ("Look.", (prepared("red"),))

    def test_each_is_stored_once(self):
        driver = Driver(can=SEES)
        driver.send(upload("red"))
        driver.session.take_changes()
        answer(driver)
        driver.send(upload("red"))
        assert driver.session.take_changes().images == {}

    def test_a_prompt_has_the_last_three_and_says_where_one_is_left_out(self):
        driver = Driver(can=SEES)
        for colour in ("red", "green", "blue", "white"):
            driver.send(upload(colour, text="This?"))
            messages = answer(driver).messages
        assert shown(messages) == [[], ["green"], ["blue"], ["white"]]
        assert ["no longer see" in each.text for each in messages if each.role == "user"] == [True, False, False, False]

    def test_all_that_were_sent_together_stay_for_later_questions(self):
        driver = Driver(can=SEES)
        driver.send(upload("black"))
        answer(driver)
        driver.send(upload("red", "green", "blue"), upload("white", "red"))
        answer(driver)
        driver.type("And the second?")
        assert shown(answer(driver).messages) == [[], ["red", "green", "blue"], ["white", "red"], []]

    def test_old_and_deleted_ones_leave_the_store(self):
        driver, held = Driver(can=SEES), {}
        for width in range(1, 40):
            driver.send(upload("red", item_id=f"i{width}", size=(width, 8)), frame("blue", (width, 8)))
            driver.type("And now?")
            held |= driver.session.take_changes().images
        assert sum(data is not None for data in held.values()) == MAX_IMAGES + MAX_HELD_FRAMES
        driver.send(commands.DeleteItem("i39"))
        assert driver.session.take_changes().images == {prepared("red", (39, 8)).id: None}

    def test_a_delete_erases_a_picture_from_the_record_once_no_item_has_it(self):
        driver = Driver(can=SEES)
        driver.session.start_recording()
        driver.send(upload("red", item_id="first"), upload("red", item_id="second"))
        driver.session.take_changes()
        driver.send(commands.DeleteItem("first"))
        assert driver.session.take_changes().recorded_images == {}
        driver.send(commands.DeleteItem("second"))
        assert driver.session.take_changes().recorded_images == {prepared("red").id: None}

    def test_a_retrieved_item_has_its_picture(self):
        driver = Driver(can=SEES)
        driver.send(upload("green", item_id="mine"))
        assert only(driver.send(commands.RetrieveItem("mine")), events.ItemRetrieved).item.images == [prepared("green")]

    def test_a_responses_own_input_is_held_for_as_long_as_it_runs(self):
        driver = Driver(can=SEES)
        driver.respond(out_of_band=True, context=(upload("blue").item,))
        changes = driver.session.take_changes()
        assert list(changes.images) == [prepared("blue").id]
        assert encoded(prepared("blue").data).encode() not in changes.documents["responses"]
        assert shown(answer(driver).messages) == [["blue"]]
        assert driver.session.take_changes().images == {prepared("blue").id: None}

    @pytest.mark.parametrize("command", [upload("red"), commands.CreateResponse(context=(upload("red").item,))])
    def test_a_model_that_cannot_see_says_so(self, command):
        driver = Driver()
        (error,) = driver.send(command)
        assert error.problem.code == "invalid_input_modality"
        assert "cannot see" in error.problem.message
        assert (driver.history, driver.session.take_changes().images) == ([], {})


class TestFrames:
    def test_a_turn_has_what_was_last_in_view_while_the_caller_spoke(self):
        driver = Driver(can=SEES)
        driver.send(frame("red"))
        assert speak(driver, frame("green"), frame("blue")) == [["blue"]]

    def test_the_audio_keeps_its_content_index(self):
        driver = Driver(can=SEES)
        driver.send(frame("red"))
        item = only(driver.hear(noise(300) + silence(700)), events.TurnEnded).item
        assert (item.audio_index, len(item.images)) == (0, 1)

    @pytest.mark.parametrize(("during", "expected"), [([frame("red")], "red"), ([], "green")])
    def test_a_frame_after_the_last_word_counts_only_if_the_turn_has_had_none(self, during, expected):
        driver = Driver(can=SEES)
        driver.send(frame("black"))
        driver.hear(silence(1000) + noise(300))
        driver.send(*during)
        driver.hear(noise(100) + silence(200))
        driver.send(frame("green"))
        driver.hear(silence(500))
        assert shown(answer(driver).messages) == [[expected]]

    @pytest.mark.parametrize(("age_ms", "expected"), [(2000, ["red"]), (5000, [])])
    @pytest.mark.parametrize("is_typed", [False, True])
    def test_a_stale_frame_is_not_shown(self, age_ms, expected, is_typed):
        driver = Driver(can=SEES)
        driver.send(frame("red"))
        driver.hear(silence(age_ms))
        driver.type("This?") if is_typed else driver.hear(noise(300) + silence(700))
        assert shown(answer(driver).messages) == [expected]

    def test_a_camera_that_is_switched_off_leaves_a_frame_only_to_the_turn_that_is_being_spoken(self):
        driver = Driver(can=SEES)
        driver.send(frame("red"), commands.ClearView())
        assert speak(driver) == [[]]
        assert speak(driver, frame("blue"), commands.ClearView()) == [[], ["blue"]]

    def test_a_server_that_turns_out_not_to_see_is_reported_once(self):
        driver = Driver(can=SEES)
        driver.type("Hello.")
        driver.respond()
        for _ in range(2):
            notice = Notice(Problem("invalid_input_modality", "It cannot see.", param="video_frames"))
            driver.session.receive_result(driver.due, notice)
        assert kinds(driver.send()) == ["Error"]

    def test_a_prompt_has_one_frame_which_keeps_its_place_while_the_view_is_the_same(self):
        driver = Driver(can=SEES)
        assert speak(driver, frame("red")) == [["red"]]
        assert speak(driver, frame("blue")) == [[], ["blue"]]
        for more in range(1, 6):
            assert speak(driver, frame("blue")) == [[], ["blue"], *[[]] * more]

    def test_once_the_camera_is_off_its_last_frame_soon_leaves_the_prompt(self):
        driver = Driver(can=SEES)
        speak(driver, frame("red"))
        assert [speak(driver)[0] for _ in range(3)] == [["red"], ["red"], []]

    def test_the_frame_is_read_ahead_and_a_reply_begun_early_can_be_used(self):
        driver = Driver(can=SEES | {"starts_early": True})
        driver.send(frame("red"))
        driver.type("Hello.")
        answer(driver)
        driver.hear(noise(300))
        driver.send(frame("green"))
        ahead = driver.session.input_for(driver.need(needs.ReadAhead))
        assert (shown(ahead.messages), ahead.next_images) == ([[]], (frame("green").image,))
        driver.hear(noise(100) + silence(300))
        driver.judge(Judgement(None, "What is this?"))
        early = driver.session.input_for(driver.need(needs.Speculate))
        driver.hear(silence(400))
        assert early.messages == driver.request.messages
        assert shown(early.messages) == [[], ["green"]]

    def test_the_gateway_is_told_when_frames_are_needed(self):
        driver = Driver(can=SEES)
        wanted = [driver.session.frames_wanted]
        for pcm in (noise(300), silence(700)):
            driver.hear(pcm)
            wanted.append(driver.session.frames_wanted)
        assert wanted == [1, 2, 1]
        assert Driver().session.frames_wanted == 0

    def test_a_model_that_cannot_see_says_so_once(self):
        driver = Driver()
        assert kinds(driver.send(frame("red"), frame("blue"))) == ["Error"]
        assert speak(driver, frame("green")) == [[]]

    def test_only_what_a_turn_took_is_recorded_and_nothing_during_a_pause(self):
        driver = Driver(can=SEES)
        speak(driver, frame("black"))
        assert driver.session.take_changes().recorded_images == {}
        driver.session.start_recording()
        speak(driver, frame("red"), frame("green"))
        driver.send(upload("blue"), commands.PauseRecording(True), upload("white"))
        assert [*map(colour_of, driver.session.take_changes().recorded_images.values())] == ["green", "blue"]


class TestFramesAsMessages:
    """As Pipecat and LiveKit send a camera."""

    def film(self, driver, *colours, gap_ms=1000):
        said = []
        for colour in colours:
            driver.wait(gap_ms)
            said += driver.send(upload(colour))
        return said

    @pytest.mark.parametrize("gap_ms", [1000, 3333])
    def test_a_turn_has_the_last_one_and_the_others_leave_no_trace(self, gap_ms):
        driver = Driver(can=SEES)
        said = self.film(driver, *["red"] * 9, gap_ms=gap_ms)
        assert (kinds(said).count("ItemAdded"), kinds(said).count("ItemDeleted"), driver.history) == (9, 9, [])
        driver.session.take_changes()
        self.film(driver, "blue", gap_ms=gap_ms)
        assert driver.session.take_changes().record_events == []
        assert speak(driver, upload("green")) == [["green"]]

    @pytest.mark.parametrize("gap_ms", [100, 8000])
    def test_photos_of_one_size_are_no_video(self, gap_ms):
        driver = Driver(can=SEES)
        self.film(driver, *["red"] * 6, gap_ms=gap_ms)
        assert speak(driver) == [*[["red"]] * 6, []]

    def test_nor_are_images_that_are_each_asked_about(self):
        driver = Driver(can=SEES)
        for colour in ["red", "green", "blue"] * 2:
            self.film(driver, colour)
            assert answer(driver).messages[-1].images == (prepared(colour),)
        assert len(driver.history) == 12

    def test_a_response_without_a_turn_is_shown_the_last_one(self):
        driver = Driver(can=SEES)
        self.film(driver, *["red"] * 5, "white")
        assert [each.images for each in answer(driver).messages] == [(prepared("white"),)]


class TestStreams:
    @pytest.fixture
    def driver(self):
        return Driver(streams=True, can=SEES, auto_response=True, **DUPLEX)

    def test_each_image_comes_once_with_the_audio_that_followed_it(self, driver):
        assert driver.session.frames_wanted == 2
        driver.hear(noise(200))
        driver.send(replace(frame("red"), stacked=frame("green").image))
        driver.hear(noise(200))
        driver.send(upload("blue"))
        given = [[colour_of(image.data) for image in unit.images] for unit in driver.feed()]
        assert given == [[], [], ["red", "green"], []]
        driver.hear(noise(100))
        assert [unit.images for unit in driver.feed()] == [(prepared("blue"),)]

    def test_a_frame_that_comes_while_a_turns_end_is_fed_is_not_lost(self, driver):
        driver.hear(noise(100))
        driver.feed()
        driver.send(commands.EndTurn())
        units = driver.feed(lambda unit: driver.send(frame("red")) and [])
        driver.hear(noise(100))
        assert [len(unit.images) for unit in units + driver.feed()] == [0, 1]

    def test_without_audio_old_frames_make_room_and_an_upload_is_never_dropped(self, driver):
        driver.send(upload("red"), *(frame("blue", (width, 8)) for width in range(1, 50)))
        driver.hear(noise(100))
        (unit,) = driver.feed()
        assert len(unit.images) == MAX_UNFED_IMAGES
        assert (colour_of(unit.images[0].data), unit.images[-1].width) == ("red", 49)
        said = driver.send(*(upload("red") for _ in range(MAX_UNFED_IMAGES + 1)))
        assert only(said, events.Error).problem.code == "input_backpressure"
