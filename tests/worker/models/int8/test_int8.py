"""The int8 path against transformers, on small models with random weights. And the prompt cache on both."""

import pytest
import torch
import transformers

from stayline_worker.models.chat.local import network
from stayline_worker.models.chat.local.prompt_cache import PromptCache, PromptCaches
from stayline_worker.models.int8.llama import Llama

SIZES = {"vocab_size": 300, "hidden_size": 96, "intermediate_size": 160, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 6, "num_key_value_heads": 2, "max_position_embeddings": 512, "initializer_range": 0.1}
FAMILIES = {
    "llama": {},
    "qwen2": {},
    "qwen3": {"head_dim": 32},
    "smollm3": {"no_rope_layer_interval": 2, "pad_token_id": 0},
    "granite": {
        "embedding_multiplier": 12.0,
        "residual_multiplier": 0.3,
        "attention_multiplier": 0.02,
        "logits_scaling": 4.0,
    },
}
TEXT = list(range(5, 205))


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def made(family="llama", **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | HEADS | FAMILIES.get(family, {}) | settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for weights in model.parameters():
        if weights.ndim == 1:  # Norms begin as ones and biases as zeros, which would hide a mistake.
            weights.add_(0.2 * torch.randn_like(weights))
    return model


def whole(net, tokens):
    return net.forward(net.new_past(), tokens)


def is_close(logits, wanted, within=0.05):
    return (logits - wanted).norm() / wanted.norm() < within


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_gives_the_logits_of_the_original_however_its_input_is_cut(family, monkeypatch):
    """Nothing is rounded here: the weights are whole steps already, and the arithmetic is in floats."""
    monkeypatch.setattr("stayline_worker.models.int8.graph._INT8_ARITHMETIC", 0)
    model = made(family)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.weight.copy_((layer.weight * 400).round().clamp(-127, 127) / 400)[:, ::64] = 127 / 400
    fast, plain = Llama(model), network.Eager(model)
    past = fast.new_past()
    for start, end in [(0, 3), (3, 4), (4, 150), (150, 151), (151, 200)]:
        assert is_close(fast.forward(past, TEXT[start:end]), whole(plain, TEXT[:end]), within=0.001)
    assert not is_close(whole(fast, TEXT[::-1]), whole(plain, TEXT))


@pytest.fixture(params=[Llama, network.Eager])
def net(request):
    return request.param(made())


def test_a_cache_reads_only_what_is_new_and_forgets_what_was_taken_back(net):
    cache, other = PromptCache(net), [*TEXT[:40], 7, 7, 7]
    assert cache.feed(TEXT[:50], 32) is None
    assert cache.align(TEXT[:50]) == TEXT[32:50]
    assert is_close(cache.feed(TEXT[:50], 32), whole(net, TEXT[:50]))
    assert cache.align(other) == [7, 7, 7]
    for _ in range(2):
        assert is_close(cache.feed(other, 32), whole(net, other))


def test_texts_of_any_lengths_take_steps_together_and_apart_as_each_would_alone(net):
    texts = {PromptCache(net): TEXT[start:end] for start, end in [(0, 3), (10, 137), (50, 70)]}
    for cache, text in texts.items():
        cache.feed(text, 200)
    a, b, c = texts
    for step, group in enumerate([[a, b], [b, a], [a, b, c], [a], [c, b, a], [b, c]]):
        tokens = [step + index for index in range(len(group))]
        for cache, token in zip(group, tokens, strict=True):
            texts[cache].append(token)
        logits = PromptCache.feed_each(group, tokens) if len(group) > 1 else [a.feed(texts[a], 1)]
        assert all(is_close(own, whole(net, texts[cache])) for cache, own in zip(group, logits, strict=True))


def test_a_model_that_cannot_go_back_reads_everything_again():
    net = network.Eager(made("mistral", sliding_window=8))
    cache, other = PromptCache(net), [*TEXT[:20], 7]
    cache.feed(TEXT[:40], 40)
    assert is_close(cache.feed(other, 40), whole(net, other))


def test_no_call_gets_anothers_cache_and_the_stalest_goes_when_room_runs_out(net, monkeypatch):
    (one := PromptCache(net)).feed(TEXT, 200)
    monkeypatch.setattr("stayline_worker.models.chat.local.prompt_cache._MAX_BYTES", 2 * one.nbytes)
    caches = PromptCaches(net)
    for name in "aba":
        caches.of(name).feed(TEXT, 200)
    assert caches.of("").align(TEXT) == caches.of("c").align(TEXT) == TEXT
    caches.of("c").feed(TEXT, 200)
    assert [len(caches.of(name).align(TEXT)) for name in "cab"] == [1, 1, 200]


def test_calls_that_begin_together_read_their_agents_part_once_and_then_go_their_own_ways(net):
    caches, common = PromptCaches(net), TEXT[:100]
    first, second, shared = caches.of("a"), caches.of("b"), caches.of_agent("ours", common)
    steps = [cache.begin_with(shared, common, 50) for cache in (first, second, first, second)]
    assert steps == [False, False, True, True]
    for cache, tokens in ((first, TEXT), (second, [*common, 7, 8])):
        assert cache.align(tokens) == tokens[100:]
        assert is_close(cache.feed(tokens, 200), whole(net, tokens))
    others = (("ours", common), ("theirs", common), ("ours", common[:-1]))
    assert [len(caches.of_agent(*key)) for key in others] == [100, 0, 0]


def test_a_model_that_departs_from_its_family_runs_in_torch(caplog):
    model = made()
    assert isinstance(network._in_int8(model), Llama)
    model.model.norm.register_forward_hook(lambda _, __, output: output.flip(-1))
    assert network._in_int8(model) is None
    assert "correlates" in caplog.text
    assert network._in_int8(made("mistral")) is None


def test_the_whole_context_can_be_filled():
    fast, plain = Llama(model := made(max_position_embeddings=200)), network.Eager(model)
    fast.forward(past := fast.new_past(), TEXT[:-1])
    assert whole(plain, TEXT).argmax() in fast.forward(past, TEXT[-1:]).topk(3).indices
