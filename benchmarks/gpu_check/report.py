"""The tables that the check prints last."""

from benchmarks.gpu_check import problems

_COPY_AIM, _PRODUCT_AIM = 0.85, 0.70


def _table(head, rows):
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    lines = [head, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def checks(verdicts):
    rows = [
        (name, "ok" if each.is_good else "FAILED", each.text, f"{each.seconds:.0f}")
        for name, each in verdicts.items()
    ]
    return _table(("Check", "Result", "Tests", "Seconds"), rows)


def timings(figures, small):
    """`figures` has each contender's seconds by name."""
    moved, operations = 8 * problems.vector_length(small), 2 * problems.matrix_side(small) ** 3
    units = {
        "driver-copy": ("the driver's copy, GB/s", lambda seconds: moved / seconds / 1e9),
        "copy": ("x + 1, GB/s", lambda seconds: moved / seconds / 1e9),
        "product": ("float32 product, TFLOP/s", lambda seconds: operations / seconds / 1e12),
        "tf32": ("tf32 product, TFLOP/s", lambda seconds: operations / seconds / 1e12),
        **{
            name: (f"{name}, ms a step", lambda seconds: seconds * 1e3)
            for name in problems.WORKLOADS
        },
    }
    rows = [
        (title, *(f"{show(each[name]):.4g}" if name in each else "-" for each in figures.values()))
        for name, (title, show) in units.items()
    ]
    return "\n".join([_table(("", *figures), rows), "", *_aims(figures)])


def _aims(figures):
    ours, torch = figures["symgrad"], figures.get("torch", {})
    aims = [
        ("x + 1", ours.get("copy"), "the driver's copy", ours.get("driver-copy"), _COPY_AIM),
        ("The product", ours.get("product"), "torch's", torch.get("product"), _PRODUCT_AIM),
    ]
    for subject, seconds, yardstick, best, aim in aims:
        if seconds and best:
            share = f"{best / seconds:.0%} of the speed of {yardstick}"
            yield f"{subject} has {share}; the aim is {aim:.0%}."
