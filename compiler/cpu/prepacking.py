"""Weight prepacking: a second plan for the work that need not be repeated on every call.

It holds the statements that fusion set aside, and the packing of operands that calls do not change.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace

from symgrad.compiler.cpu.kernels import kernel_code
from symgrad.compiler.kernel.loops import Kernel, Pack
from symgrad.compiler.plan.actions import ControlOp, Launch, Plan, make_plan
from symgrad.compiler.schedule.fuse import Fused
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.sizes import is_symbolic
from symgrad.runtime.cache import digest
from symgrad.runtime.native import Machine
from symgrad.runtime.program import Prepacked


def plan_prepacking(
    fused: Fused,
    ahead: Sequence[Launch | ControlOp],
    actions: Sequence[Launch | ControlOp],
    fixed: Container[Buffer],
) -> tuple[Plan | None, list[Launch | ControlOp]]:
    """Moves the packing of `fixed` buffers from a call's `actions` to the prepacking, `ahead`.

    Returns the prepacking plan, if one is needed, and the remaining actions. Each pack directly
    follows the launch that writes its source, so a source that only packs read is freed early.
    """
    launches = [action for action in ahead if isinstance(action, Launch)]
    writers = {
        b: position for position, launch in enumerate(launches) for b in launch.kernel.written
    }
    ordered, filled, rest = [*enumerate(launches)], [*fused.outputs], []
    for action in actions:
        match action:
            case Launch(Kernel(stages=[Pack() as pack])) if _is_fixed(pack, action, fixed):
                ordered.append((writers.get(pack.source.first.buffer, -1), action))
                filled.append(pack.target.buffer)
            case _:
                rest.append(action)
    read = {buffer for action in rest for buffer in action.buffers}
    kept = [buffer for buffer in filled if buffer in read]
    ordered.sort(key=lambda pair: pair[0])
    plan = make_plan(replace(fused, outputs=kept), [launch for _, launch in ordered])
    return plan if kept else None, rest


def _is_fixed(pack: Pack, launch: Launch, fixed: Container[Buffer]) -> bool:
    buffer, at = pack.source.first
    sizes = launch.extent, pack.target.buffer.shape, pack.source.strides
    return buffer in fixed and not at.is_symbolic and not is_symbolic(sizes)


def prepacked_from(plan: Plan) -> tuple[int, ...]:
    """The positions of the parameters that the prepacking reads."""
    launches = plan.prepacking.launches if plan.prepacking else []
    read = {buffer for launch in launches for buffer in launch.buffers}
    return tuple(position for position, buffer in enumerate(plan.parameters) if buffer in read)


def prepack_keys(plan: Plan, machine: Machine) -> tuple[Prepacked, ...]:
    """A cache key for each prepacked buffer: a hash of the code that fills it and its inputs."""
    if plan.prepacking is None:
        return ()
    names = {buffer: f"parameter {position}" for position, buffer in enumerate(plan.parameters)}
    for buffer in plan.prepacking.constants:
        assert buffer.source
        names[buffer] = digest(buffer.source.attrs["array"].tobytes())
    for launch in plan.prepacking.launches:
        symbol, buffers = kernel_code(launch.kernel, machine).symbol, launch.buffers
        sizes = repr((launch.extent, launch.sizes, [buffer.nbytes for buffer in buffers]))
        run = digest(symbol, sizes, *(names.get(buffer, "") for buffer in buffers))
        names |= {
            buffer: digest(run, str(buffers.index(buffer))) for buffer in launch.kernel.written
        }
    return tuple(Prepacked(buffer.nbytes, names[buffer]) for buffer in plan.prepacked)
