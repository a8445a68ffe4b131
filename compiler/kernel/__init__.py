"""The loop IR, and lowering from regions to it."""
