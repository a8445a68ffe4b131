"""`jit`: a Python function, traced into a graph and compiled when it is first called."""

from __future__ import annotations

import functools
import logging
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from types import MethodType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload
from weakref import WeakValueDictionary

from symgrad._expressions import pytrees
from symgrad._expressions.lengths import Length
from symgrad._functions.collector import compiling
from symgrad._functions.recompiles import MANY, RecompileWarning
from symgrad._jit.options import Axes, Options
from symgrad._suggestions import explain_members
from symgrad.eager import modes
from symgrad.eager.lifting import lifted
from symgrad.function import Compilable, Function
from symgrad.graph_util import Graph
from symgrad.ir.errors import InputError
from symgrad.ir.origin import user_frame
from symgrad.nn.module import Module
from symgrad.params import Params
from symgrad.runtime.locks import ForkSafeLock
from symgrad.symbol import Symbol

if TYPE_CHECKING:
    from symgrad._jit.programs import Program
    from symgrad._jit.traces import Trace
    from symgrad.compiler.profiling import Profile

_MAX_TRACES = 64  # the oldest is dropped

_Arguments = ParamSpec("_Arguments")
_Rest = ParamSpec("_Rest")
_Result = TypeVar("_Result")
_log = logging.getLogger("symgrad.compile")


@explain_members("Jitted")
class Jitted(Compilable, Generic[_Arguments, _Result]):
    """What `jit` returns. It is called as the function that it wraps is.

    Example:
        >>> double = sg.jit(lambda x: 2 * x)
        >>> double(np.ones(2)), double.graph().symbol.shape
        (array([2., 2.]), (2,))
    """

    __wrapped__: Callable[_Arguments, _Result]

    def __init__(
        self, function: Callable[..., Any], options: Options, leading: tuple[Any, ...] = ()
    ) -> None:
        wrapped = MethodType(function, *leading) if leading else function
        functools.update_wrapper(self, wrapped, updated=())  # a layer's attributes are not ours
        self._function, self._options, self._leading = function, options, leading
        self._name: str = getattr(function, "__name__", type(function).__name__)
        self._traces: list[Trace] = []  # the newest comes first
        self._latest: Trace | None = None
        self._programs: WeakValueDictionary[Any, Program] = WeakValueDictionary()
        self._lock, self._count = ForkSafeLock(), 0
        self._warned: set[str] = set()

    @overload
    def __call__(self, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result: ...
    @overload  # for arrays, where the function is annotated for the symbols that it is traced with
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The results of the wrapped function for `args` and `kwargs`, from compiled code."""
        for trace in self._traces:
            found = trace.match(args, kwargs)
            if type(found) is tuple:
                self._latest = trace
                return trace.run(*found)
        capture = modes.current().capture
        if capture or any(isinstance(x, Symbol | Length) for x in _leaves(args, kwargs)):
            with modes.changed(capture=capture or lifted):  # it becomes part of a larger graph
                return self.__wrapped__(*args, **kwargs)
        trace, found = self._trace_for(args, kwargs)
        return trace.run(*found)

    def _trace_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Trace, Any]:
        """The trace that serves this call, and the arguments of its `run`."""
        from symgrad._jit.guards import Outdated  # late, as they would slow `import symgrad`
        from symgrad._jit.traces import Trace

        with self._lock:
            verdicts = {trace: trace.match(args, kwargs) for trace in self._traces}
            for trace, found in verdicts.items():
                if type(found) is tuple:
                    self._latest = trace
                    return trace, found
            subject = self._name, self._function, self._leading
            trace = compiling(Trace, *subject, (args, kwargs), self._options, self._programs)
            found, previous = trace.first_call(args, kwargs), self._latest
            if type(found) is not tuple:
                raise InputError(
                    f"{self._name} changed its own arguments while it was traced: {found}"
                )
            trace.keep_samples(found[0])
            kept = [x for x, verdict in verdicts.items() if not isinstance(verdict, Outdated)]
            self._traces = ([] if trace.unrepeatable else [trace]) + kept[: _MAX_TRACES - 1]
            self._latest = trace
            self._report(trace, previous, verdicts.get(previous) if previous else None)
            return trace, found

    def _report(self, trace: Trace, previous: Trace | None, reason: str | None) -> None:
        name, self._count = self._name, self._count + 1
        if previous is not None and previous.unrepeatable:
            reason = f"it uses up or changes {previous.unrepeatable[0]}"
        _log.info("traced %s%s", name, f" again: {reason}" if reason else "")
        for what in trace.lost:
            message = (
                f"{name} changed {what} while it was traced, and its compiled calls will not:"
                " return the new value, or make the change outside the jitted function"
            )
            self._warn(what, message, RuntimeWarning)
        if trace.unrepeatable and previous is not None and previous.unrepeatable:
            message = (
                f"{name} is traced again at every call, since {reason}. Do that outside, and pass"
                " the result as an argument. For random numbers, use sym.randn and its kin."
            )
            self._warn("", message, RecompileWarning)
        elif self._count == MANY:
            message = (
                f"{name} is being traced for the {MANY}th time, now because {reason}. Pass what"
                " varies as an argument that is not static, or keep it in a tensor. The logger"
                f" {_log.name!r} gives the reason for each trace."
            )
            self._warn("", message, RecompileWarning)

    def _warn(self, topic: str, message: str, category: type[Warning]) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warnings.warn(message, category, stacklevel=user_frame()[1])

    def _trace_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Trace:
        if args or kwargs:
            return self._trace_for(args, kwargs)[0]
        if self._latest is None and self._options.needs_arguments(len(self._leading)):
            raise InputError(
                f"{self._name} has had no call yet, so it has no graph: call it, or pass example"
                f" arguments to {self._name}.compile, which runs nothing"
            )
        return self._latest or self._trace_for((), {})[0]

    @property
    def is_traced(self) -> bool:
        """Whether it has had a call, or been given examples of its arguments."""
        return self._latest is not None

    def graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The graph of the results for `args` and `kwargs`, or with none for the latest call's."""
        results = self._trace_of(args, kwargs).results
        return Graph(Symbol(results))

    def compile(self, /, *args: Any, **kwargs: Any) -> Function:
        """The compiled function for `args` and `kwargs`, or with none for the latest call's.

        Nothing runs. The function shares the weights, and takes the arguments that are not static.
        """
        return self._trace_of(args, kwargs).function()

    @property
    def params(self) -> Params:
        """The live parameters of the latest call: weights, optimiser state and random streams."""
        return self.compile().params

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """The time of each kernel in a call with `args` and `kwargs`. No tensor changes.

        With none, it runs on samples of the arguments for which the latest call's trace was made.
        """
        profile: Profile = self._measured("profile", args, kwargs)
        return profile

    def peak_memory(self, /, *args: Any, **kwargs: Any) -> int:
        """The bytes that a call with `args` and `kwargs` would work in. Nothing is run.

        With none, it is for the arguments for which the latest call's trace was made.
        """
        return int(self._measured("peak_memory", args, kwargs))

    def _measured(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not args and not kwargs:
            return self._trace_of(args, kwargs).measured(method, None)
        trace, (inputs, _) = self._trace_for(args, kwargs)
        return trace.measured(method, inputs)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: Jitted[Concatenate[Any, _Rest], _Result], instance: object, owner: type | None = None
    ) -> Jitted[_Rest, _Result]: ...
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """As a method, it keeps each instance's traces in that instance."""
        if instance is None or self._leading or not hasattr(type(self._function), "__get__"):
            return self
        try:
            bound = vars(instance)[_BoundMethods.KEY].methods[self]
            if bound._leading[0] is instance:  # and not what it is a shallow copy of
                return bound
            del vars(instance)[_BoundMethods.KEY]
        except KeyError:
            pass
        except TypeError:  # it has no attributes of its own
            return MethodType(self, instance)
        if pytrees.one_level(instance) is not None or isinstance(instance, type):
            return MethodType(self, instance)  # its arrays are arguments
        methods = vars(instance).setdefault(_BoundMethods.KEY, _BoundMethods()).methods
        return methods.setdefault(self, Jitted(self._function, self._options, (instance,)))

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name, as a function is pickled, or else as a new one without traces."""
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        if self._leading:
            return getattr, (*self._leading, self._name)
        return type(self), (self._function, self._options)

    def __repr__(self) -> str:
        return f"<Jitted {self._name}>"


class _JittedModel(Jitted[Any, Any]):
    """It has the model's public members too, such as `parameters` and `eval`."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or hasattr(Jitted, name):
            return object.__getattribute__(self, name)
        return getattr(self._function, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            setattr(self._function, name, value)


class _BoundMethods:
    KEY = "_jitted_methods"

    def __init__(self) -> None:
        self.methods: dict[Jitted[Any, Any], Jitted[Any, Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _BoundMethods, ()


def _leaves(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    return pytrees.flatten((args, kwargs))[0]


@overload
def jit(
    fun: Callable[_Arguments, _Result],
    /,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    named_axes: Mapping[str, Axes] | Mapping[int, Axes] | None = None,
    keep_grad: bool = False,
    target: str | None = None,
    memory_limit: float | None = None,
    debug: bool = False,
) -> Jitted[_Arguments, _Result]: ...
@overload  # for a generic function, such as `snp.sin`, which mypy cannot fit to the first
def jit(
    fun: Callable[..., Any],
    /,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    named_axes: Mapping[str, Axes] | Mapping[int, Axes] | None = None,
    keep_grad: bool = False,
    target: str | None = None,
    memory_limit: float | None = None,
    debug: bool = False,
) -> Jitted[..., Any]: ...
@overload
def jit(
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    named_axes: Mapping[str, Axes] | Mapping[int, Axes] | None = None,
    keep_grad: bool = False,
    target: str | None = None,
    memory_limit: float | None = None,
    debug: bool = False,
) -> Callable[[Callable[_Arguments, _Result]], Jitted[_Arguments, _Result]]: ...
def jit(
    fun: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    named_axes: Mapping[str, Axes] | Mapping[int, Axes] | None = None,
    keep_grad: bool = False,
    target: str | None = None,
    memory_limit: float | None = None,
    debug: bool = False,
) -> Any:
    """Compiles a function, a method or a model: it is traced once for each kind of call.

    It may call layers, take gradients and step optimisers. If something that it has captured
    changes, such as a global or a model's mode, it is traced again.

    Args:
        fun: The function. Its arguments and results are pytrees of arrays, tensors and numbers.
            Without it, `jit` returns a decorator.
        static_argnums: The positions of arguments that stay Python values, each of which gets a
            trace of its own. Bools, strings and other objects always do.
        static_argnames: The same, by name.
        named_axes: For an argument's name or position, the axes whose lengths vary without a new
            trace: a name for axis 0, a tuple of names and `None`s, or a dict from axes to names.
        keep_grad: Whether `.grad` is stored even where an optimiser in the function has used it.
        target: As for `compile`. By default it is the device of the tensors, or else `"llvm"`.
        memory_limit: As for `compile`.
        debug: As for `compile`.

    Returns:
        A function that gives arrays for arrays, tensors for tensors and symbols for symbols.

    Example:
        >>> norm = sg.jit(lambda x: snp.sqrt(snp.sum(x * x)))
        >>> float(norm(np.array([3.0, 4.0])))
        5.0
    """

    def decorate(function: Callable[..., Any]) -> Jitted[Any, Any]:
        if not callable(function) or isinstance(function, Symbol | Function):
            raise TypeError(
                f"jit takes a Python function or a model, not {type(function).__name__}"
            )
        static = static_argnums, static_argnames
        options = Options(function, *static, named_axes, keep_grad, target, memory_limit, debug)
        return (_JittedModel if isinstance(function, Module) else Jitted)(function, options)

    return decorate if fun is None else decorate(fun)
