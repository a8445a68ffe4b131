"""The back end of `torch.compile`.

AOTAutograd gives a functional forward and backward graph of ATen operators. It also writes back
mutated inputs, restores aliases, and keeps custom autograd functions and hooks working.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from functorch.compile import make_boxed_func
from torch._decomp import _core_aten_decompositions_post_autograd
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext

from symgrad.ir.errors import InputError
from symgrad.torch.aten import TABLE, Unsupported
from symgrad.torch.segments import STORED_AS, compile_graph, is_view, translates
from symgrad.torch.translation import example_of, rule_for

aten = torch.ops.aten


def backend(
    graph: Any,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """What `torch.compile(model, backend="symgrad")` calls for each graph that it captures.

    Args:
        graph: A `torch.fx.GraphModule`.
        example_inputs: Its arguments in the call that is being compiled.
        mode: Not used: the modes of `torch.compile` are Inductor's.
        options: With `{"fallback_random": True}`, torch draws the random numbers, as it does
            without `torch.compile`.

    Returns:
        A function that stands for `graph`.
    """
    if unknown := (options := options or {}).keys() - {"fallback_random"}:
        raise InputError(f"symgrad has no option {min(unknown)!r}, only 'fallback_random'")
    keeps_random = bool(options.get("fallback_random"))

    def compiler(module: Any, _: Sequence[Any]) -> Any:
        if (context := TracingContext.try_get()) and context.fw_metadata:
            # We write to no saved tensor, and torch would forbid `retain_graph` in case we did.
            context.fw_metadata.bw_donated_idxs = []
        return make_boxed_func(compile_graph(module, keeps_random).forward)

    settings = {"decompositions": _decompositions(keeps_random), "partition_fn": _partition}
    return aot_autograd(fw_compiler=compiler, **settings)(graph, example_inputs)


@functools.cache
def _decompositions(keeps_random: bool) -> dict[Any, Any]:
    """torch's own, into Core ATen, of the operators that the table lacks."""
    table = _core_aten_decompositions_post_autograd()
    is_random = {op for op in table if torch.Tag.nondeterministic_seeded in op.tags}
    kept = {*TABLE, *(is_random if keeps_random else ())}
    return {op: decompose for op, decompose in table.items() if op not in kept}


def _partition(joint: Any, joint_inputs: Any, **options: Any) -> tuple[Any, Any]:
    """Splits the joint graph into the forward and the backward one, with little saved between."""
    _drop_needless_edges(joint.graph)
    forward, backward = min_cut_rematerialization_partition(joint, joint_inputs, **options)
    if forward.graph.find_nodes(op="call_function", target=aten.convolution.default):
        _save_channels_last(forward.graph, backward.graph, options["num_fwd_outputs"])
    return forward, backward


def _is_ours(node: Any) -> bool:
    try:
        rule_for(node)
    except Unsupported:
        return False
    return True


def _drop_needless_edges(graph: Any) -> None:
    """Each would make the forward graph save a tensor that no rule reads, or save one twice."""
    output = graph.output_node()
    for node in graph.nodes:
        if node.target is aten.detach.default:
            node.replace_all_uses_with(node.args[0], lambda user: user is not output)
        elif _is_ours(node) and "backward" in node.target.__name__:
            arguments = node.args
            for position in TABLE[node.target].ignored:
                node.update_arg(position, None)
            if node.args != arguments and not translates(node):  # torch's kernel reads them all
                node.args = arguments
    graph.eliminate_dead_code()


def _save_channels_last(forward: Any, backward: Any, result_count: int) -> None:
    """Our convolutions work channels-last, so images that only we see stay so in between."""
    (outputs,) = forward.output_node().args
    received = {node.name: node for node in backward.find_nodes(op="placeholder")}
    for node in {*outputs[result_count:]} - {*outputs[:result_count]}:
        twin, example = received.get(node.name), example_of(node)
        if twin is None or node.op != "call_function" or is_view(node):
            continue
        users = [user for user in (*node.users, *twin.users) if user.op != "output"]
        if _is_image(node, example) and all(_is_ours(x) and not is_view(x) for x in users):
            node.meta[STORED_AS] = twin.meta[STORED_AS] = [0, *range(2, example.ndim), 1]


def _is_image(node: Any, example: Any) -> bool:
    """Whether a value has come from a convolution, and has kept its axes since."""
    pending = [node]
    for source in pending:
        if source.target is aten.convolution.default:
            return bool(getattr(example, "ndim", 0) == example_of(source).ndim)
        if not is_view(source):
            pending += source.all_input_nodes[:1]
    return False
