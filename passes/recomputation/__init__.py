"""Rematerialisation (gradient checkpointing): recomputes values so that a step fits in memory."""
