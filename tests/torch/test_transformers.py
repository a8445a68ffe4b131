"""Small models of transformers with random weights, against eager torch at two input shapes."""

import copy

import numpy as np
import pytest
import torch
import transformers as hf

import symgrad as sg
from symgrad import sym
from symgrad.torch import convert

WIDTHS = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
TEXT = WIDTHS | {"vocab_size": 50, "num_hidden_layers": 2}


def text(batch, length):
    ids = torch.randint(50, (batch, length))
    mask = torch.arange(length) < torch.randint(2, length + 1, (batch, 1))
    return {"input_ids": ids, "attention_mask": mask.long(), "labels": ids.where(mask, -100)}


def images(batch, size):
    return {"pixel_values": torch.randn(batch, 3, size, size), "labels": torch.randint(2, (batch,))}


def bert():
    rates = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    return hf.BertForMaskedLM(hf.BertConfig(**TEXT, **rates))


def gpt2():
    rates = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    sizes = {"vocab_size": 50, "n_embd": 32, "n_layer": 2, "n_head": 4}
    return hf.GPT2LMHeadModel(hf.GPT2Config(**sizes, **rates, bos_token_id=0, eos_token_id=0))


def llama():
    return hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT, num_key_value_heads=2))


def t5():
    sizes = {"vocab_size": 50, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1}
    config = hf.T5Config(**sizes, num_heads=4, dropout_rate=0.0, decoder_start_token_id=0)
    return hf.T5ForConditionalGeneration(config)


def vit():
    config = hf.ViTConfig(**WIDTHS, num_hidden_layers=2, image_size=16, patch_size=4)
    return hf.ViTForImageClassification(config)


def resnet():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 24], depths=[1, 1])
    return hf.ResNetForImageClassification(config)


MODELS = [
    pytest.param(
        make, batch, shapes, id=make.__name__, marks=[] if quick else pytest.mark.exhaustive
    )
    for make, batch, shapes, quick in [
        (bert, text, [(2, 9), (3, 12)], False),
        (gpt2, text, [(2, 9), (3, 12)], False),
        (llama, text, [(2, 9), (3, 12)], True),
        (t5, text, [(2, 9), (3, 12)], False),
        (vit, images, [(2, 16), (3, 16)], False),
        (resnet, images, [(4, 32), (3, 40)], True),
    ]
]


def assert_close(ours, theirs, name=""):
    theirs = theirs.detach().numpy()
    ours = ours.detach().numpy() if isinstance(ours, torch.Tensor) else np.asarray(ours)
    scale = np.abs(theirs).max()
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4 * scale + 1e-7, err_msg=name)


def eager_step(model, inputs):
    model.zero_grad()
    result = model(**inputs)
    result.loss.backward()
    return result


@pytest.mark.parametrize(("make", "batch", "shapes"), MODELS)
def test_back_end(make, batch, shapes, left_to_torch):
    model = make().train()
    twin = copy.deepcopy(model)
    compiled = torch.compile(twin, backend="symgrad")
    for shape in shapes:
        inputs = batch(*shape)
        theirs, ours = eager_step(model, inputs), eager_step(compiled, inputs)
        assert_close(ours.loss, theirs.loss)
        assert_close(ours.logits, theirs.logits)
        for (name, weight), own in zip(model.named_parameters(), twin.parameters(), strict=True):
            assert_close(own.grad, weight.grad, name)
        for (name, buffer), own in zip(model.named_buffers(), twin.buffers(), strict=True):
            assert_close(own, buffer, name)
    assert left_to_torch() == []


@pytest.mark.parametrize(("make", "batch", "shapes"), MODELS)
def test_convert(make, batch, shapes):
    model = make().train()
    examples = batch(*shapes[0])
    converted = convert(model, **examples)
    weights = converted.named_parameters()
    assert [*weights] == [name for name, _ in model.named_parameters()]

    names = {2: ("batch", "length"), 1: ("batch",), 4: ("batch", 3, "height", "width")}
    names |= {4: ("batch", 3, 16, 16)} if make is vit else {}
    variables = {key: sym.Variable(key, names[x.ndim]) for key, x in examples.items()}
    result = converted(**variables)
    step = sg.compile([result.loss, result.logits, *sg.grad(result.loss, [*weights.values()])])
    for shape in shapes:
        inputs = batch(*shape)
        theirs = eager_step(model, inputs)
        loss, logits, *gradients = step(**{key: x.numpy() for key, x in inputs.items()})
        assert_close(loss, theirs.loss)
        assert_close(logits, theirs.logits)
        for (name, weight), gradient in zip(model.named_parameters(), gradients, strict=True):
            assert_close(gradient, weight.grad, name)
    state = converted.named_parameters(trainable_only=False)
    for name, tensor in model.state_dict().items():
        assert name in state or name in converted._aliases
        if name in state:
            assert_close(state[name].data, tensor, name)
