"""The parts of `jit`: what a trace depends on, what it changes, and how it is called again."""
