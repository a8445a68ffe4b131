import numpy as np

from tests.operators.cases import ALL, ODD, Case, Error, Input


def giving(*result):
    """The reference of an operator that only changes the shape."""
    return lambda x, *_, **__: x.reshape(result)


def repeating(aligned, result):
    return lambda x, *_, **__: np.broadcast_to(x.reshape(aligned), result)


def joining(function, default):
    return lambda *xs, axis=default: function(xs, axis)


_CUBE = (2, 3, 5)
concatenate, stack = joining(np.concatenate, 1), joining(np.stack, 0)

CASES = [
    Case("reshape", giving(37, 3), ODD, shape=(37, 3), dtypes=ALL),
    Case("reshape", giving(2, 15), _CUBE, shape=(0, -1)),
    Case("reshape", giving(2, 3, 5, 1), _CUBE, shape=(0, -2, 1)),
    Case("reshape", giving(6, 5), _CUBE, shape=(-3, 0)),
    Case("reshape", giving(3, 2, 3, 2), (3, 6, 2), shape=(0, -4, 2, -1, -2)),
    Case("reshape", giving(10, 3), _CUBE, shape=(-1, 0)),
    Case("reshape", giving(30), _CUBE, shape=-1),
    Case("reshape", giving(), (1, 1), shape=()),
    Case("reshape", giving(1, 1), (), shape=(1, -1)),
    Case("reshape", giving(0, 3), (0, 6), shape=(-1, 3)),
    Case("reshape", giving(0, 6), (0, 2, 3), shape=(0, -1)),
    Case("reshape_like", giving(5, 6), _CUBE, Input((5, 6), dtype="int8"), dtypes=ALL),
    Case("reshape_like", giving(3, 0), (0, 2), (3, 0)),
    Case("reshape_to", giving(37, 3), ODD, shape=(37, 3), dtypes=ALL),
    Case("flatten", giving(2, 15), _CUBE, dtypes=ALL),
    Case("flatten", giving(5, 1), (5,)),
    Case("flatten", giving(0, 6), (0, 2, 3)),
    Case("expand_dims", np.expand_dims, ODD, axis=1, dtypes=ALL),
    Case("expand_dims", giving(3, 1, 1), (3,), axis=-1, num_newaxis=2),
    Case("expand_dims", np.expand_dims, (), axis=0),
    Case("squeeze", np.squeeze, (1, 3, 1, 5), dtypes=ALL),
    Case("squeeze", np.squeeze, (1, 3, 1), axis=-1),
    Case("squeeze", np.squeeze, (1, 1), axis=(0, 1)),
    Case("transpose", np.transpose, ODD, dtypes=ALL),
    *(Case("transpose", np.transpose, _CUBE, axes=axes) for axes in [(1, 2, 0), (-1, 0, 1)]),
    *(Case("transpose", np.transpose, shape) for shape in [(), (0, 3)]),
    Case("swapaxes", np.swapaxes, _CUBE, 0, -1, dtypes=ALL),
    Case("swapaxes", np.swapaxes, _CUBE, 1, 1),
    Case("broadcast_to", np.broadcast_to, (5, 1), shape=(3, 5, 7), dtypes=ALL),
    Case("broadcast_to", repeating((5, 1), (5, 7)), (5, 1), shape=(0, 7)),
    Case("broadcast_to", np.broadcast_to, (), shape=(3,)),
    Case("broadcast", np.broadcast_to, (37,), shape=ODD, dtypes=ALL),
    Case("broadcast", np.broadcast_to, (1, 3), shape=(0, 3)),
    Case("expand_like", repeating((2, 1, 5), _CUBE), (2, 5), _CUBE, axis=1, dtypes=ALL),
    Case("expand_like", repeating((1, 3, 1), _CUBE), (3,), _CUBE, axis=1, exclude=True),
    Case("expand_like", repeating((2, 1, 1), _CUBE), (2, 1, 1), _CUBE, axis=(1, 2)),
    Case("expand_like", repeating((), _CUBE), (), _CUBE),
    Case("tile", np.tile, (3, 5), reps=(2, 3), dtypes=ALL),
    *(Case("tile", np.tile, (3, 5), reps=reps) for reps in [2, (2, 1, 2), (0, 2), ()]),
    Case("tile", np.tile, (), reps=3),
    Case("tile", np.tile, (1,) * 17 + (3,), reps=2),
    Case("concatenate", concatenate, ODD, (3, 5), (3, 1), dtypes=ALL),
    Case("concatenate", concatenate, (2, 5), (0, 5), (3, 5), axis=-2),
    Case("concatenate", concatenate, (3,), Input((2,), dtype="int8"), np.ones(2), axis=0),
    Case("concatenate", concatenate, (3, 5)),
    Case("concatenate", concatenate, (0, 2), (0, 3)),
    Case("stack", stack, ODD, ODD, dtypes=ALL),
    Case("stack", stack, (3, 5), (3, 5), (3, 5), axis=-1),
    Case("stack", stack, (), 0.1, ()),
]

ERRORS = [
    Error("reshape", "cannot arrange the 6 elements", (2, 3), shape=(4, 2)),
    Error("reshape", "only one length can be -1", (2, 3), shape=(-1, -1)),
    Error("reshape", "no length in place of -1", (2, 3), shape=(4, -1)),
    Error("reshape", "runs past the end", (2, 3), shape=(0, 0, 0)),
    Error("reshape", "neither a length nor one of the codes", (2, 3), shape=(-5,)),
    Error("reshape", "code -4 takes two lengths", (4,), shape=(-4, -2, -2)),
    Error("reshape_like", "cannot arrange", (2, 3), (5,)),
    Error("flatten", "out of range", ()),
    Error("expand_dims", "out of range", (2,), axis=2),
    Error("expand_dims", "cannot insert -1 axes", (2,), axis=0, num_newaxis=-1),
    Error("squeeze", "has length 2, not 1", (2, 1), axis=0),
    Error("transpose", "do not list all 2 axes", (2, 3), axes=(0,)),
    Error("transpose", "name one axis twice", (2, 3), axes=(0, 0)),
    Error("swapaxes", "out of range", (2, 3), 0, 2),
    Error("broadcast_to", "does not broadcast", (2, 3), shape=(4, 3)),
    Error("broadcast_to", "does not broadcast", (2, 3), shape=(3,)),
    Error("expand_like", "does not give 3 axes", (2,), _CUBE, axis=1),
    Error("tile", "must not be negative", (2,), reps=-1),
    Error("concatenate", "lengths 2 and 3 must be equal", (2, 1), (3, 1)),
    Error("concatenate", "same number of axes", (2, 1), (2,)),
    Error("concatenate", "axis 1 is out of range", (2,), (2,)),
    Error("concatenate", "do not mix", (2, 1), Input((2, 1), dtype="float64")),
    Error("stack", "must be equal", (2,), (3,)),
]
