"""SmolLM2-135M-Instruct with float32 weights, by default 64 greedy tokens after a prompt of 32."""

from benchmarks.language.support import smollm2

REPOSITORY, GGUF = smollm2.REPOSITORY, ["F32"]
VERSIONS = smollm2.versions(smollm2.decoding, "float32", GGUF)
REQUIRED = 1
TOLERANCE = 0.01  # llama.cpp keeps keys and values in float16

problem = smollm2.decoding_problem
tokens, bytes_read = smollm2.tokens_decoded, smollm2.bytes_decoded
