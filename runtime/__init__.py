"""Loads and runs compiled programs. Nothing here knows about graphs."""
