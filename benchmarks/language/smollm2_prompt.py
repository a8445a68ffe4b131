"""SmolLM2-135M-Instruct with float32 weights, reading a prompt, by default of 128 tokens."""

from benchmarks.language.support import smollm2


def problem(rng, length=128):
    return [rng.integers(smollm2.VOCABULARY, size=length).tolist()]


def reading(decoder, prompt):
    def read():
        decoder.rewind(0)
        return decoder.feed(prompt)

    return read


REPOSITORY, GGUF = smollm2.REPOSITORY, ["F32"]
VERSIONS = smollm2.versions(reading, "float32", GGUF)
REQUIRED = 2
TOLERANCE = 0.01  # llama.cpp keeps keys and values in float16
tokens = len
