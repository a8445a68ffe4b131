"""The tests' own process is a job of one rank. Those in tests/frontend/distributed start more."""

from tests.operators.cases import NUMBERS, ODD, Case, Error, Input, mask


def alone(*data, **settings):
    return data


CASES = [
    Case("all_reduce_bucket", lambda x: x, ODD, dtypes=["float32", "float64", "int64"]),
    Case("all_reduce_bucket", lambda x, mean: x, ODD, mean=True),
    Case("all_reduce", alone, ODD, (), (0, 3), (5,), dtypes=NUMBERS),
    Case("all_reduce", alone, (3,), ODD, (2, 2), (5,), mean=True, bucket_bytes=100),
]
ERRORS = [
    Error("all_reduce", "cannot take the sum of bool", mask(3)),
    Error("all_reduce", "cannot take the mean of int32", Input((3,), dtype="int32"), mean=True),
    Error("all_reduce", "must not be negative", (3,), bucket_bytes=-1),
]
