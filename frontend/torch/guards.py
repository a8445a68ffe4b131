"""What an exported trace has assumed of its open lengths, as SymPy conditions.

torch's operators often ask whether a length is 1, to choose strides or a faster kernel. No value
depends on that, so such guards are dropped, and a batch of 1 is served. Those that the model's own
code has branched on all stay, and so do those of `squeeze`.
"""

from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols


class Guards(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """The mode in which the model runs. It tells the model's questions from its operators'."""

    def __init__(self, env: Any) -> None:
        super().__init__()
        self._env, self._is_in_operator = env, False
        self._of_the_model: list[Any] = []

    def __enter__(self) -> Any:
        # torch records a condition only for whoever asks first, which may be an operator.
        self._env.evaluate_sym_node = self._evaluate
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        del self._env.evaluate_sym_node
        super().__exit__(*exception)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in ("squeeze", "squeeze_", "squeeze_copy"):
            _guard_squeeze(*args, **kwargs or {})
        self._is_in_operator = True
        try:
            return func(*args, **kwargs or {})
        finally:
            self._is_in_operator = False

    def _evaluate(self, node: Any, *args: Any, **kwargs: Any) -> Any:
        answer = type(self._env).evaluate_sym_node(self._env, node, *args, **kwargs)
        if not self._is_in_operator and node.pytype is bool and node.has_hint():
            self._of_the_model.append(node.expr if answer else ~node.expr)
        return answer

    def conditions(self) -> list[Any]:
        recorded = (self._env.replace(guard.expr) for guard in self._env.guards)
        kept = [
            *map(self._env.replace, self._of_the_model),
            *filter(_says_more_than_not_1, recorded),
        ]
        return [*dict.fromkeys(kept)]


def _guard_squeeze(input: Any, dim: Any = None, *more: int, axis: Any = None) -> None:
    """`squeeze` itself assumes, without a guard, that no open length is 1."""
    dims = axis if dim is None else dim
    dims = range(input.ndim) if dims is None else [dims, *more] if isinstance(dims, int) else dims
    for length in (input.shape[at] for at in dims if input.ndim):
        if has_free_unbacked_symbols(length):
            torch._check(length != 1)
        else:
            bool(length == 1)


def _says_more_than_not_1(guard: Any) -> bool:
    if isinstance(guard, sympy.Ne) and 1 in guard.args:
        return False
    return guard.xreplace({n: n + 1 for n in guard.free_symbols}) is not sympy.true
