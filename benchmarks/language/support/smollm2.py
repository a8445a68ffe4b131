"""SmolLM2-135M-Instruct in each contender, as a decoder that can `feed` tokens and `rewind`."""

import functools
import sys

from benchmarks.contenders import ROOT
from benchmarks.language.support import llama_cpp

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOCABULARY = 49152
WEIGHTS = 134_515_008
BYTES_EACH = {"float32": 4, "bfloat16": 2, "int8": 1, "F32": 4, "BF16": 2, "Q8_0": 34 / 32}


def in_symgrad(folder, width):
    """The example's model."""
    sys.path.insert(0, str(ROOT / "examples"))
    from llama import Decoder, Llama

    return lambda: Decoder(Llama(folder, width), llama_cpp.CONTEXT)


def in_llama_cpp(folder, kind):
    from benchmarks.language.support.files import gguf_path

    return functools.partial(llama_cpp.Decoder, llama_cpp.library(), gguf_path(folder, kind))


def versions(task, width, kinds):
    """`task(decoder, *operands)` returns the call to time."""

    def version(contender, variant, folder):
        load = contender(folder, variant)
        return lambda *operands: task(load(), *operands)

    theirs = {("llama.cpp", x): functools.partial(version, in_llama_cpp, x) for x in kinds}
    return {("symgrad", width): functools.partial(version, in_symgrad, width), **theirs}


def decoding_problem(rng, prompt=32, tokens=64):
    return rng.integers(VOCABULARY, size=prompt).tolist(), tokens


def decoding(decoder, prompt, count):
    """A call gives the first step's logits, as roundings may send the later steps apart."""
    if prompt[:-1]:
        decoder.feed(prompt[:-1])

    def generate():
        decoder.rewind(len(prompt) - 1)
        first = logits = decoder.feed(prompt[-1:])
        for _ in range(count - 1):
            logits = decoder.feed([int(logits.argmax())])
        return first

    return generate


def tokens_decoded(prompt, count):
    return count


def bytes_decoded(entry, prompt, count):
    """Each token reads every weight once."""
    return count * WEIGHTS * BYTES_EACH[entry.variant]
