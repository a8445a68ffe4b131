"""SmolLM2-135M-Instruct with bfloat16 weights, by default 64 greedy tokens after a prompt of 32."""

from benchmarks.language.support import smollm2

REPOSITORY, GGUF = smollm2.REPOSITORY, ["BF16", "Q8_0"]
VERSIONS = smollm2.versions(smollm2.decoding, "bfloat16", GGUF)
REQUIRED, REQUIRED_BANDWIDTH = 1, 0.7
TOLERANCE = 0.1  # for 8-bit weights and activations

problem = smollm2.decoding_problem
tokens, bytes_read = smollm2.tokens_decoded, smollm2.bytes_decoded
