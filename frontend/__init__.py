"""symgrad: a compiler for differentiable tensor programs."""
