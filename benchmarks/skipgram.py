"""Skip-gram with negative sampling, which `programs` trains with each of three optimisers."""

import functools
import itertools

from benchmarks.data import labels, normal
from benchmarks.workloads import BATCHES


def problem(rng, words=1_000_000, width=64, tables=1, batch=1024, negatives=5, batches=512):
    """A batch's row is a centre, its context, and the negatives. Centres are in the first table,
    and the rest in the last. There are enough batches for their rows to leave every cache."""
    if tables > 2:
        raise ValueError(f"there are one or two tables, not {tables}")
    weights = [normal(rng, words, width, scale=width**-0.5) for _ in range(tables)]
    return weights, labels(rng, batches, batch, 2 + negatives, classes=words)


def _in_turn(step, batches):
    """The first batches come twice, so that the losses that are checked show the updates."""
    rotation = itertools.chain(batches[:BATCHES], itertools.cycle(batches))
    return lambda: step(next(rotation))


def with_symgrad(weights, batches, optimizer, rate):
    import symgrad as sg
    from symgrad import optim, sym

    tables = [sym.Variable(f"table{at}", init=each) for at, each in enumerate(weights)]
    words = sym.Variable("words", batches.shape[1:], batches.dtype)
    centres, others = (
        sym.embedding(words[:, :1], tables[0]),
        sym.embedding(words[:, 1:], tables[-1]),
    )
    scores = sym.sum(centres * others, 2)
    loss = -sym.sum(sym.log_sigmoid(scores[:, 0])) - sym.sum(sym.log_sigmoid(-scores[:, 1:]))
    step = sg.compile(loss, [words], updates=getattr(optim, optimizer)(rate).updates(loss))
    return _in_turn(lambda batch: float(step(batch)), batches)


def with_torch(weights, batches, optimizer, rate):
    import torch
    from torch.nn import functional

    torch.sparse.check_sparse_tensor_invariants.disable()
    tables = [torch.from_numpy(each).clone().requires_grad_() for each in weights]
    trainer = getattr(torch.optim, optimizer)(tables, rate)
    parts = [1, batches.shape[2] - 1]
    signs = torch.tensor([1.0] + [-1.0] * (parts[1] - 1))
    look_up = functools.partial(functional.embedding, sparse=True)

    def step(batch):
        trainer.zero_grad()
        words = torch.from_numpy(batch)
        if len(tables) == 1:  # one lookup, so that no two sparse gradients need adding
            centres, others = look_up(words, tables[0]).split(parts, 1)
        else:
            centres, others = map(look_up, words.split(parts, 1), tables)
        loss = -functional.logsigmoid((centres * others).sum(2) * signs).sum()
        loss.backward()
        trainer.step()
        return loss.item()

    return _in_turn(step, batches)


def versions(optimizer, rate):
    """`optimizer` is a class's name in both frameworks."""
    return {
        (contender, ""): functools.partial(version, optimizer=optimizer, rate=rate)
        for contender, version in {"symgrad": with_symgrad, "torch": with_torch}.items()
    }
