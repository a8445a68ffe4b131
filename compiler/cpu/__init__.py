"""The CPU back end: tiles, vector loops, matmul kernels and the plan's entry point."""
