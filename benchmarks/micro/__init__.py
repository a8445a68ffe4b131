"""Single calls, timed alone.

Each micro-benchmark is a module with:

- a docstring, whose first line goes into the report;
- `problem(rng, **sizes)`, which gives every size a default and returns the operands;
- `VERSIONS`, which maps `(contender, variant)` to a function that takes the operands and returns
  the call to time. It imports its own framework, since no process has them all.

It may also have `REQUIRED`, the least speed against the fastest peer; `tokens(*operands)` and
`bytes_read(entry, *operands)`, for rates; and `REQUIRED_BANDWIDTH`, a share of the measured one.

The calls' results must agree element by element, in relative terms, so avoid cancellation.
"""
