"""examples/chat.py on tiny random models, against a plain NumPy Llama that has no cache."""

import importlib
import io
import json
import re
import sys
import unicodedata

import ml_dtypes
import numpy as np
import pytest
import tokenizers
from safetensors.numpy import load_file, save_file

from symgrad import nn
from tests.test_docs import ROOT

WORDS = ["<end>", "<user>", "<bot>", "süß", *(f"w{number}" for number in range(16))]
WIDTH, HIDDEN, HEADS, KEY_HEADS, HEAD_WIDTH = 24, 20, 4, 2, 6
CONFIG = {
    "model_type": "llama",
    "hidden_size": WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KEY_HEADS,
    "max_position_embeddings": 400,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100,
    "rope_scaling": None,
    "tie_word_embeddings": True,
    "eos_token_id": 0,
}
TEMPLATE = (
    "{% for m in messages %}{{ '<user>' if m.role == 'user' else '<bot>' }}"
    " {{ m.content }} {{ eos_token }} {% endfor %}<bot>"
)
TEXT = "w1 w2 süß w3\nw4 w5 w6\n" * 20
exhaustive = pytest.mark.exhaustive


@pytest.fixture(autouse=True)
def examples(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    yield
    nn.clear_parameters()


def write_model(folder, **changes):
    config, rng = CONFIG | changes, np.random.default_rng(0)
    shapes = {"model.embed_tokens.weight": (len(WORDS), WIDTH), "model.norm.weight": (WIDTH,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = len(WORDS), WIDTH
    parts = {
        "input_layernorm": (WIDTH,),
        "post_attention_layernorm": (WIDTH,),
        "self_attn.q_proj": (HEADS * HEAD_WIDTH, WIDTH),
        "self_attn.k_proj": (KEY_HEADS * HEAD_WIDTH, WIDTH),
        "self_attn.v_proj": (KEY_HEADS * HEAD_WIDTH, WIDTH),
        "self_attn.o_proj": (WIDTH, HEADS * HEAD_WIDTH),
        "mlp.gate_proj": (HIDDEN, WIDTH),
        "mlp.up_proj": (HIDDEN, WIDTH),
        "mlp.down_proj": (WIDTH, HIDDEN),
    }
    for layer in range(config["num_hidden_layers"]):
        for part, shape in parts.items():
            shapes[f"model.layers.{layer}.{part}.weight"] = shape
            if config["model_type"] == "qwen2" and re.search(r"\.[qkv]_", part):
                shapes[f"model.layers.{layer}.{part}.bias"] = shape[:1]
    arrays = {
        name: rng.normal("norm" in name, 0.3, shape).astype(ml_dtypes.bfloat16)
        for name, shape in shapes.items()
    }
    folder.mkdir()
    save_file(arrays, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    chat = {"chat_template": TEMPLATE, "eos_token": {"content": "<end>"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(chat))
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model")


def reference_logits(folder, tokens):
    w = {name: x.astype(float) for name, x in load_file(folder / "model.safetensors").items()}
    x, half = w["model.embed_tokens.weight"][tokens], HEAD_WIDTH // 2
    turns = np.exp(1j * np.outer(range(len(tokens)), 100 ** -(np.arange(half) / half)))

    def norm(x, name):
        return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-5) * w[f"{name}.weight"]

    def linear(x, name):
        return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)

    def heads(x):
        split = x.reshape(len(x), -1, HEAD_WIDTH).swapaxes(0, 1)
        return split.repeat(HEADS // len(split), axis=0)

    for layer in range(json.loads((folder / "config.json").read_text())["num_hidden_layers"]):
        at = f"model.layers.{layer}"
        h = norm(x, f"{at}.input_layernorm")
        q, k, v = (heads(linear(h, f"{at}.self_attn.{role}_proj")) for role in "qkv")
        q, k = ((y[..., :half] + 1j * y[..., half:]) * turns for y in (q, k))
        weights = np.tril(np.exp((q @ k.conj().mT).real / HEAD_WIDTH**0.5))
        mixed = (weights / weights.sum(-1, keepdims=True) @ v).swapaxes(0, 1)
        x = x + linear(mixed.reshape(len(x), -1), f"{at}.self_attn.o_proj")
        h = norm(x, f"{at}.post_attention_layernorm")
        gate, up = (linear(h, f"{at}.mlp.{role}_proj") for role in ("gate", "up"))
        x = x + linear(gate / (1 + np.exp(-gate)) * up, f"{at}.mlp.down_proj")
    return linear(
        norm(x, "model.norm"), "lm_head" if "lm_head.weight" in w else "model.embed_tokens"
    )


def chat(capsys, *arguments):
    importlib.import_module("chat").main(list(map(str, arguments)))
    return capsys.readouterr().out


@pytest.mark.parametrize(
    ("width", "target", "error"),
    [
        ("float32", "numpy", 1e-4),
        ("int8", "numpy", 0.15),
        *(
            pytest.param(width, target, error, marks=exhaustive)
            for width, error in {"float32": 1e-4, "bfloat16": 1e-4, "int8": 0.15}.items()
            for target in ("llvm", "cuda-sim")
        ),
    ],
)
def test_the_cache_gives_the_logits_of_the_whole_text(tmp_path, width, target, error):
    llama = importlib.import_module("llama")
    changes = {"model_type": "qwen2", "num_hidden_layers": 2, "tie_word_embeddings": False}
    folder = write_model(tmp_path / "model", **changes)
    model = llama.Llama(folder, width)
    assert {w.dtype for w in model.parameters(False) if w.ndim == 2} == {width}
    decoder = llama.Decoder(model, context=262, target=target)
    tokens = np.random.default_rng(0).integers(len(WORDS), size=262).tolist()
    expected = reference_logits(folder, tokens)
    for end in 258, 259, 262:  # a whole chunk and a padded one, one token, and up to the brim
        logits = decoder.feed(tokens[len(decoder.held) : end])
        np.testing.assert_allclose(logits, expected[end - 1], atol=error)
    with pytest.raises(ValueError, match="263 tokens, and the context holds 262"):
        decoder.feed([1])


def test_a_conversation_has_the_greedy_replies(model, capsys, monkeypatch):
    said, replies = [], []
    for prompt in "w1 w2", "süß w7 w9":
        said += ["<user>", *prompt.split(), "<end>", "<bot>"]
        start = len(said)
        while said[-1] != "<end>" and len(said) < start + 6:
            said.append(WORDS[reference_logits(model, [*map(WORDS.index, said)])[-1].argmax()])
        replies.append(" ".join(said[start:]).removesuffix("<end>").strip())
        said += ["<end>"] * (said[-1] != "<end>")
    monkeypatch.setattr(sys, "stdin", io.StringIO("w1 w2\n\nsüß w7 w9\n"))
    printed = chat(capsys, "--model", model, "--tokens", 6, "--context", 40)
    assert [line.partition(" [cut")[0] for line in printed.splitlines()] == replies
    assert all(replies)


@pytest.mark.parametrize("width", ["int8", pytest.param("float32", marks=exhaustive)])
def test_tuning_learns_a_text_and_the_adapter_is_used_again(model, tmp_path, capsys, width):
    (text := tmp_path / "text").write_text(TEXT, "utf-8")
    options = "--model", model, "--weights", width, "--tune", text, "--length", 8, "--rate", 0.05
    printed = chat(capsys, *options, "--steps", 60, "--seed", 0, "--output", tmp_path / "adapter")
    assert "126 tokens to train on, and the last 14 held out" in printed and "100%" in printed
    before, after = map(float, re.findall(r"tuning: ([\d.]+)", printed))
    assert before > 50 and after < 3
    lora, llama = map(importlib.import_module, ("lora", "llama"))
    lora.load_adapters(tuned := llama.Llama(model, width), tmp_path / "adapter")
    held_out = np.array([WORDS.index(word) for word in TEXT.split()[-14:]])
    assert lora.perplexity_of(tuned, held_out, 8)() == pytest.approx(after, abs=0.006)

    other = write_model(tmp_path / "other", num_hidden_layers=0)
    with pytest.raises(ValueError, match="for which the model has no place"):
        lora.load_adapters(llama.Llama(other), tmp_path / "adapter")


@pytest.mark.parametrize(
    "contents",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        ("\ufeff" + unicodedata.normalize("NFD", TEXT).replace("\n", "\r")).encode("utf-16-be"),
    ],
    ids=["mark", "notepad", "old mac"],
)
def test_a_text_reads_alike_however_saved(tmp_path, contents):
    (tmp_path / "text").write_bytes(contents)
    assert importlib.import_module("text_files").read_text(tmp_path / "text") == TEXT


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit, match="2"):
        chat(capsys, *arguments)
    return capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (" \r\n".encode("utf-16"), "is empty"),
        (b"w1 w2", "has 2 tokens, and 100 are needed"),
        (TEXT.encode("cp1252"), "is not utf-8 text: give its --encoding"),
        ("w1 ".encode("utf-16-le") * 200, "NUL characters"),
    ],
    ids=["empty", "blank", "short", "cp1252", "no mark"],
)
def test_tuning_says_why_a_file_will_not_do(model, tmp_path, capsys, contents, message):
    (tmp_path / "text").write_bytes(contents)
    assert message in refusal(capsys, "--model", model, "--tune", tmp_path / "text")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, "is of a gpt2 model, not one of llama"),
        ({"rope_scaling": {"type": "yarn"}}, "of the type 'yarn' are not supported"),
        ({"hidden_size": None}, "has no 'hidden_size'"),
        ({"num_hidden_layers": 2}, "has no model.layers.1."),
        ({"num_hidden_layers": 0}, "for which the model has no place"),
        ({"max_position_embeddings": 3}, "there are 4 tokens, and the context holds 3"),
    ],
)
def test_a_model_that_would_be_misread_is_refused(model, capsys, changes, message):
    (model / "config.json").write_text(json.dumps(CONFIG | changes))
    assert message in refusal(capsys, "w1", "--model", model)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_truncated_file_is_named(model, capsys, name):
    (model / name).write_bytes((model / name).read_bytes()[:100])
    assert str(model / name) in refusal(capsys, "w1", "--model", model)
