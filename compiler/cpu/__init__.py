"""The CPU back end: tiles, vector loops, matrix kernels and the plan's entry point."""
