"""SmolLM2-135M-Instruct with 8-bit weights, by default 64 greedy tokens after a prompt of 32."""

from benchmarks.language.support import smollm2

REPOSITORY, GGUF = smollm2.REPOSITORY, ["Q8_0"]
VERSIONS = smollm2.versions(smollm2.decoding, "int8", GGUF)
REQUIRED, REQUIRED_BANDWIDTH = 1, 0.7
TOLERANCE = 0.1  # each rounds the weights in its own way

problem = smollm2.decoding_problem
tokens, bytes_read = smollm2.tokens_decoded, smollm2.bytes_decoded
