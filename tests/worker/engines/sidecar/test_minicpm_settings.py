import base64
import hashlib
import io
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import soundfile

from stayline import audio
from stayline.domain.config import Config
from stayline.domain.errors import Refusal, StartupError
from stayline_worker.engine import EngineError, EngineOptions, Output, Unit
from stayline_worker.engines.minicpm.tokens import TokenCounter
from stayline_worker.engines.minicpm.voices import prepare_clip
from stayline_worker.engines.sidecar import engine, sidecar_socket
from stayline_worker.engines.sidecar.models import MINICPM_O
from stayline_worker.plugins import loader
from stayline_worker.plugins.policy import Policy
from tests.support.processes import free_port
from tests.support.servers.backend import Backend, Plain
from tests.support.sounds import silence, tone_quality


def sound_file(duration_s=1.0, rate=16_000):
    left = 0.5 * np.sin(2 * np.pi * 1000 * np.arange(int(duration_s * rate)) / rate)
    soundfile.write(file := io.BytesIO(), np.stack([left, 0 * left], axis=1), rate, format="FLAC")
    return file.getvalue()


def data_url(file):
    return f"data:audio/flac;base64,{base64.b64encode(file).decode()}"


@pytest.fixture
def backend():
    with Backend() as backend:
        yield backend


@pytest.fixture
def policy(checkpoint, backend):
    async def make(**options):
        usual = EngineOptions(
            sidecar_url=f"ws://127.0.0.1:{free_port()}", llm_model=str(checkpoint), asr_url=backend.url
        )
        return Policy(*await loader.start("minicpm-o", replace(usual, **options), 4))

    return make


async def refusal(policy, **settings):
    with pytest.raises(Refusal) as refused:
        await policy.open(Config("m", **settings))
    return refused.value.problem


def test_a_clip_becomes_mono_at_16_khz_and_whole_embeddings():
    clip = prepare_clip(sound_file(3.09, 44_100))
    assert (len(clip) // 2, tone_quality(clip, 16_000)[0]) == (48_000, pytest.approx(0.25, rel=0.01))


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({"extra_body": {"ref_audio_path": None, "ref_audio_data": ""}}, "unsupported_ref_audio_path"),
        ({"extra_body": {"tts_ref_audio_path": "/etc/passwd"}}, "unsupported_ref_audio_path"),
        ({"extra_body": {"ref_audio_data": ""}}, "invalid_duplex_runtime_config"),
        ({"ref_audio": "file:///etc/passwd"}, "unsupported_ref_audio_path"),
        ({"ref_audio": "/etc/passwd"}, "unsupported_ref_audio_path"),
        ({"ref_audio": "data:audio/wav;base64,!"}, "invalid_ref_audio"),
        ({"ref_audio": data_url(b"not sound")}, "invalid_ref_audio"),
        ({"ref_audio": data_url(sound_file(0.05))}, "invalid_ref_audio"),
        ({"ref_audio": data_url(sound_file(61, 8000))}, "invalid_ref_audio"),
        (
            {"extra_body": {"sliding_window_mode": "basic", "basic_window_low_tokens": 9000}},
            "invalid_sliding_window_config",
        ),
        ({"modality": "text", "instructions": "a b " * 20_000}, "context_length_exceeded"),
        *(
            ({"extra_body": {"minicpmo45_native_duplex": flag}}, "native_duplex_required")
            for flag in (False, 1, "true")
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_what_is_refused_at_open(policy, settings, code):
    assert (await refusal(await policy(), **settings)).code == code


async def test_private_keys_are_listed_in_order(policy):
    problem = await refusal(await policy(), extra_body={"ref_audio_format": 1, "duplex_stage_max_tokens": 1, "mine": 1})
    assert problem.message.endswith(": duplex_stage_max_tokens, ref_audio_format.")


async def test_the_flag_chooses_between_the_stream_and_the_chat_fallback(policy, backend):
    rules = await policy(llm_url=backend.url)
    for extra_body, streams in (({}, True), ({"minicpmo45_native_duplex": True}, True), ({"native_duplex": 1}, False)):
        assert (await rules.open(Config("m", modality="text", extra_body=extra_body)))[0].streaming is streams


async def test_the_count_is_the_prefix_the_clip_and_the_suffix(policy):
    _, runtime = await (await policy()).open(Config("m", ref_audio=data_url(sound_file(3))))
    # <|im_start|> system Streaming Omni Conversation . <|audio_start|>, then <|audio_end|> <|im_end|>
    assert runtime["duplex_first_append_context_tokens"] == 7 + 30 + 2


def test_without_the_tokenizer_the_count_is_an_estimate(tmp_path):
    assert 90 < TokenCounter(str(tmp_path)).context("word " * 60, None) < 120


async def test_an_update_keeps_the_clip_and_cannot_change_the_window(policy):
    rules = await policy()
    config, runtime = await rules.open(Config("m", ref_audio=data_url(sound_file())))
    _, updated = rules.update(Config("m", instructions="One two three four five six."), runtime)
    assert (config.ref_audio, updated["ref_audio_data"]) == (None, runtime["ref_audio_data"])
    with pytest.raises(Refusal, match="fixed when the session opens"):
        rules.update(Config("m", extra_body={"sliding_window_mode": "basic"}), runtime)


async def test_a_url_is_fetched_only_from_an_allowed_host_and_never_through_a_redirect(policy, backend):
    host = f"127.0.0.1:{backend.server_port}"
    assert (await refusal(await policy(), ref_audio=f"http://{host}/v.flac")).code == "unsupported_ref_audio_path"
    rules = await policy(ref_audio_hosts=host)
    assert (await refusal(rules, ref_audio=f"http://user@{host}/v.flac")).code == "unsupported_ref_audio_path"
    assert backend.requests == []
    backend.replies = [Plain(200, sound_file()), Plain(302, b"", {"location": f"http://{host}/other"})]
    assert (await rules.open(Config("m", ref_audio=f"http://{host}/v.flac")))[1]["ref_audio_data"]
    assert "302" in (await refusal(rules, ref_audio=f"http://{host}/moved")).message
    assert backend.requests == ["/v.flac", "/moved"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"sidecar_url": None}, "needs --sidecar-url"),
        ({"sidecar_url": "8099"}, "must be a URL"),
        ({"ref_voice": "no.wav"}, "no.wav"),
    ],
)
async def test_a_wrong_flag_is_one_sentence(policy, options, said):
    with pytest.raises(StartupError, match=said):
        await policy(**options)


async def test_a_sidecar_that_stays_away_ends_the_call_by_name(policy, monkeypatch):
    monkeypatch.setattr(sidecar_socket, "WAIT_S", 0)
    rules = await policy()
    config, runtime = await rules.open(Config("m", modality="text"))
    with pytest.raises(EngineError, match="cannot be reached"):
        await rules.engine.create_session_state(None).append(Unit(config, silence(100), runtime_config=runtime))


async def test_a_context_that_is_nearly_full_is_begun_again(policy, native, monkeypatch):
    small = replace(MINICPM_O.context, total=MINICPM_O.context.spare + 25, min_free=0)
    monkeypatch.setattr(engine, "MINICPM_O", replace(MINICPM_O, context=small))
    rules = await policy(sidecar_url=native.sidecar.url)
    config, runtime = await rules.open(Config("m", modality="text"))
    state = rules.engine.create_session_state(None)
    native.sidecar.forget()
    for _ in range(3):
        await state.append(Unit(config, bytes(1000 * audio.BYTES_PER_MS), runtime_config=runtime))
        assert await state.receive() == [Output(is_listen=True, epoch=0)]
    await state.close(ended=True)
    assert (len(native.sidecar.saw("context")), len(native.sidecar.saw("unit"))) == (2, 3)


async def test_without_a_clip_the_model_speaks_in_its_checkpoints_voice(policy, native):
    rules = await policy(sidecar_url=native.sidecar.url)
    config, runtime = await rules.open(Config("m"))
    state = rules.engine.create_session_state(None)
    native.sidecar.forget()
    await state.append(Unit(config, silence(1100), runtime_config=runtime))
    await state.receive()
    await state.close(ended=True)
    assert [context["runtime"]["ref_samples"] for context in native.sidecar.saw("context")] == [80_000]


async def test_a_call_that_release_0_2_0_has_saved_goes_on_in_the_sidecars_session(policy, native, checkpoint):
    rules = await policy(sidecar_url=native.sidecar.url, ref_voice=str(checkpoint / "anna.wav"))
    config, _ = await rules.open(Config("m", instructions="Be brief."))
    runtime = {"ref_audio_data": "", "initial_user_text": "", "extra_body": {}, "voice": "anna"}
    unit, earlier = Unit(config, silence(1100), runtime_config=runtime), rules.engine.create_session_state(None)
    native.sidecar.forget()
    await earlier.append(unit)
    await earlier.receive()
    await earlier.close(ended=False)
    saved = msgspec.msgpack.decode(earlier.save())
    plane = ("last_seq", "epoch", "first_turn", "turn", "speaking", "spoken_units", "conversion")
    sent = (
        "context_tokens",
        "temperature",
        "chunks_sent",
        "epoch",
        "listen_until",
        "last_forced",
        "conversion",
        "buffer",
    )
    opened_with = hashlib.sha256(b"Be brief.\0anna").hexdigest()[:16]
    as_released = {
        "ticket": saved["ticket"],
        "plane": {name: saved["plane"][name] for name in plane},
        "input": {name: saved["input"][name] for name in sent} | {"opened_with": opened_with},
    }

    state = rules.engine.create_session_state(msgspec.msgpack.encode(as_released))
    await state.append(unit)
    assert [*await state.receive(), *await state.receive()] == [Output(is_listen=True, epoch=0)]
    await state.close(ended=True)
    assert [len(native.sidecar.saw(kind)) for kind in ("context", "resumed", "unit")] == [1, 1, 2]
