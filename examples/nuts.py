"""Samples a hierarchical model with the No-U-Turn sampler, and checks it against quadrature.

    python examples/nuts.py [--chains 4] [--warmup 1000] [--draws 5000]

`sample` takes any log density. Warm-up, draws and all the chains are one compiled call. The sampler
is the multinomial one, without recursion. Warm-up follows Stan: dual averaging finds the step size,
and windows of doubling length find a diagonal mass matrix.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

import symgrad as sg
from symgrad import sym

MAX_DEPTH = 10  # a draw takes fewer than 2**MAX_DEPTH leapfrog steps
TARGET_ACCEPTANCE = 0.9
DIVERGENCE = 1000.0  # an error in the energy that ends a trajectory

# The effects of coaching in eight schools, and their standard errors (Rubin, 1981).
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])

Density = Callable[[sg.Symbol], sg.Symbol]
Scalar = sg.Symbol | float  # a loop's state may start as a number
State = tuple[Any, ...]
Record = TypeVar("Record", bound=NamedTuple)


def eight_schools(q: sg.Symbol) -> sg.Symbol:
    """mu ~ Normal(0, 5), tau ~ HalfCauchy(5), and each school's effect ~ Normal(mu, tau)."""
    mu, log_tau, offsets = q[0], q[1], q[2:]
    tau = sym.exp(log_tau)
    prior = -((mu / 5) ** 2) / 2 - sym.log1p((tau / 5) ** 2) + log_tau - sym.sum(offsets**2) / 2
    misfits: sg.Symbol = (EFFECTS - mu - tau * offsets) / ERRORS
    return prior - sym.sum(misfits**2) / 2


class Point(NamedTuple):
    position: sg.Symbol
    momentum: sg.Symbol
    log_density: sg.Symbol
    gradient: sg.Symbol


class Tree(NamedTuple):
    """A stretch of a trajectory."""

    end: Point  # where it grows next
    chosen: Point
    log_weight: Scalar
    momentum: sg.Symbol  # summed over its points, as is `acceptance`
    acceptance: Scalar = 0.0
    steps: Scalar = 0
    has_turned: sg.Symbol | bool = False
    has_diverged: sg.Symbol | bool = False


def point_at(log_density: Density, position: sg.Symbol, momentum: sg.Symbol) -> Point:
    value = log_density(position)
    return Point(position, momentum, value, sg.grad(value, position))


def choose(condition: sg.Symbol, if_true: Record, if_false: Record) -> Record:
    """`sym.where`, on named tuples."""
    return if_true._make(sym.where(condition, a, b) for a, b in zip(if_true, if_false, strict=True))


def uniform() -> sg.Symbol:
    return sym.rand_uniform(dtype="float64")


def transition(
    log_density: Density, point: Point, step_size: sg.Symbol, variances: sg.Symbol
) -> Tree:
    """The trajectory of one draw. `variances` is the inverse of the mass matrix's diagonal."""

    def energy(point: Point) -> sg.Symbol:
        return sym.sum(variances * point.momentum**2) / 2 - point.log_density

    def leapfrog(point: Point, h: sg.Symbol) -> Point:
        momentum = point.momentum + h / 2 * point.gradient
        point = point_at(log_density, point.position + h * variances * momentum, momentum)
        return point._replace(momentum=momentum + h / 2 * point.gradient)

    def turns(first: sg.Symbol, last: sg.Symbol, total: sg.Symbol) -> sg.Symbol:
        return (sym.sum(variances * first * total) <= 0) | (sym.sum(variances * last * total) <= 0)

    def is_open(tree: Tree) -> sg.Symbol:
        return sym.logical_not(tree.has_turned | tree.has_diverged)

    def may_grow(tree: Tree, steps: Scalar) -> sg.Symbol:
        return is_open(tree) & (tree.steps < steps)

    def subtree(end: Point, h: sg.Symbol, steps: Scalar) -> Tree:
        # A stack has, for each unfinished subtree, its first momentum and the sum before that.
        def add_point(state: State) -> State:
            tree, top, firsts, sums = state
            point = leapfrog(tree.end, h)
            gain = first_energy - energy(point)
            gain = sym.where(sym.isnan(gain), -np.inf, gain)
            log_weight, total = sym.logaddexp(tree.log_weight, gain), tree.momentum + point.momentum
            firsts = sym.set_item(firsts, top, point.momentum)
            sums = sym.set_item(sums, top, tree.momentum)

            # Each trailing 1 in the count of steps is a subtree that ends here.
            def pop(state: State) -> State:
                bits, top = state[0] >> 1, state[1] - 1
                return bits, top, state[2] | turns(firsts[top], point.momentum, total - sums[top])

            _, top, turned = sym.while_loop(lambda s: s[0] % 2 > 0, pop, (tree.steps, top, False))
            chosen = choose(uniform() < sym.exp(gain - log_weight), point, tree.chosen)
            counts = tree.acceptance + sym.exp(sym.minimum(gain, 0)), tree.steps + 1
            tree = Tree(point, chosen, log_weight, total, *counts, turned, gain < -DIVERGENCE)
            return tree, top + 1, firsts, sums

        stack = sym.zeros((MAX_DEPTH, *variances.shape))
        empty = Tree(end, end, -np.inf, sym.zeros_like(variances)), 0, stack, stack
        tree: Tree = sym.while_loop(lambda s: may_grow(s[0], steps), add_point, empty)[0]
        return tree

    def double(state: State) -> State:
        tree, other_end, h = state
        reverses = uniform() < 0.5
        end, other_end = (
            choose(reverses, other_end, tree.end),
            choose(reverses, tree.end, other_end),
        )
        h = sym.where(reverses, -h, h)
        new = subtree(end, h, tree.steps + 1)
        moves = is_open(new) & (uniform() < sym.exp(new.log_weight - tree.log_weight))
        total = tree.momentum + new.momentum
        tree = new._replace(
            chosen=choose(moves, new.chosen, tree.chosen),
            log_weight=sym.logaddexp(tree.log_weight, new.log_weight),
            momentum=total,
            acceptance=tree.acceptance + new.acceptance,
            steps=tree.steps + new.steps,
            has_turned=new.has_turned | turns(other_end.momentum, new.end.momentum, total),
        )
        return tree, other_end, h

    momentum = sym.randn(shape=variances.shape, dtype="float64") / sym.sqrt(variances)
    point = point._replace(momentum=momentum)
    first_energy = energy(point)
    start = Tree(point, point, 0.0, momentum), point, step_size
    tree: Tree = sym.while_loop(lambda s: may_grow(s[0], 2**MAX_DEPTH - 1), double, start)[0]
    return tree


class Averaging(NamedTuple):
    """Nesterov's dual averaging of the step size's logarithm."""

    latest: Scalar
    average: Scalar
    anchor: Scalar
    shortfall: Scalar = 0.0
    seen: Scalar = 0.0

    @classmethod
    def starting_at(cls, log_step: Scalar) -> "Averaging":
        return cls(log_step, log_step, log_step + np.log(10))

    def after(self, acceptance: Scalar) -> "Averaging":
        count = self.seen + 1
        shortfall = self.shortfall + (TARGET_ACCEPTANCE - acceptance - self.shortfall) / (
            count + 10
        )
        latest = self.anchor - 20 * sym.sqrt(count) * shortfall
        average = self.average + (latest - self.average) * count**-0.75
        return Averaging(latest, average, self.anchor, shortfall, count)


class Moments(NamedTuple):
    """Welford's running mean and sum of squared deviations."""

    mean: sg.Symbol
    squares: sg.Symbol
    seen: Scalar = 0.0

    def after(self, x: sg.Symbol) -> "Moments":
        mean = self.mean + (x - self.mean) / (self.seen + 1)
        return Moments(mean, self.squares + (x - self.mean) * (x - mean), self.seen + 1)


def schedule(warmup: int, draws: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each iteration, whether it is warm-up, is in a window, and ends a window."""
    at = np.arange(warmup + draws)
    start, stop = int(0.15 * warmup), int(0.9 * warmup)
    ends = start + (stop - start) * np.array([1, 3, 7]) // 7
    return at < warmup, (start <= at) & (at < stop), np.isin(at + 1, ends)


def sample(log_density: Density, starts: sg.Symbol, warmup: int, draws: int) -> list[sg.Symbol]:
    """For each row of `starts`, a chain's positions, divergences, acceptances and step counts."""

    def chain(start: sg.Symbol) -> list[sg.Symbol]:
        zeros = sym.zeros_like(start)

        def iterate(state: State, phase: State) -> tuple[State, State]:
            (point, averaging, moments, variances), (is_warmup, collects, ends_window) = (
                state,
                phase,
            )
            step_size = sym.exp(sym.where(is_warmup, averaging.latest, averaging.average))
            tree = transition(log_density, point, step_size, variances)
            point, acceptance = tree.chosen, tree.acceptance / tree.steps

            averaging = choose(is_warmup, averaging.after(acceptance), averaging)
            moments = choose(collects, moments.after(point.position), moments)
            shrunk = (moments.squares + 5e-3) / (moments.seen + 5)
            variances = sym.where(ends_window, shrunk, variances)
            averaging = choose(ends_window, Averaging.starting_at(averaging.average), averaging)
            moments = choose(ends_window, Moments(zeros, zeros), moments)
            record = point.position, tree.has_diverged, acceptance, tree.steps
            return (point, averaging, moments, variances), record

        point = point_at(log_density, start, zeros)
        state = point, Averaging.starting_at(-1.0), Moments(zeros, zeros), zeros + 1
        return [record[warmup:] for record in sym.scan(iterate, state, schedule(warmup, draws))[1]]

    return sg.vmap(chain)(starts)


def diagnose(chains: np.ndarray) -> tuple[float, float]:
    """The split R-hat and the effective sample size of one quantity's (chains, draws) array."""
    length = chains.shape[1] // 2
    halves = np.concatenate([chains[:, :length], chains[:, -length:]])
    spectra = np.fft.rfft(halves - halves.mean(axis=1, keepdims=True), 2 * length)
    autocovariances = np.fft.irfft(abs(spectra) ** 2)[:, :length].mean(axis=0) / length
    within = halves.var(axis=1, ddof=1).mean()
    pooled = autocovariances[0] + halves.mean(axis=1).var(ddof=1)
    correlations = 1 - (within - autocovariances) / pooled
    pairs = correlations[:-1:2] + correlations[1::2]  # Geyer's initial monotone sequence
    steps = 2 * np.minimum.accumulate(np.maximum(pairs, 0)).sum() - 1
    return np.sqrt(pooled / within), halves.size / max(steps, 1 / np.log10(halves.size))


def exact_means() -> np.ndarray:
    """The posterior means of mu, tau and the effects. Given mu and tau, the rest is Gaussian."""
    mu, tau = np.meshgrid(np.linspace(-30, 40, 201), np.arange(0.05, 100, 0.1))
    mu, tau = mu.reshape(-1, 1), tau.reshape(-1, 1)
    spread = tau**2 + ERRORS**2
    misfit = np.sum((EFFECTS - mu) ** 2 / spread + np.log(spread), axis=1, keepdims=True)
    weights = np.exp(-(misfit + (mu / 5) ** 2) / 2) / (1 + (tau / 5) ** 2)
    quantities = np.hstack([mu, tau, mu + tau**2 / spread * (EFFECTS - mu)])
    return np.average(quantities, axis=0, weights=weights[:, 0])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--chains", type=int, default=4)
    parser.add_argument("--warmup", type=int, default=1000)
    parser.add_argument("--draws", type=int, default=5000)
    options = parser.parse_args(arguments)
    if options.chains < 1 or min(options.warmup, options.draws) < 100:
        parser.error("--chains must be at least 1, and --warmup and --draws at least 100")

    sg.seed(0)
    starts = sym.rand_uniform(-2, 2, (options.chains, 2 + len(EFFECTS)), dtype="float64")
    run = sg.compile(sample(eight_schools, starts, options.warmup, options.draws))
    began = time.perf_counter()
    q, divergences, acceptances, steps = run()
    print(f"{divergences.size} draws and their warm-up in {time.perf_counter() - began:.3f} s")
    print(f"divergences: {divergences.sum()}, mean acceptance: {acceptances.mean():.2f}", end=", ")
    print(f"leapfrog steps a draw: {steps.mean():.1f}")

    mu, tau = q[..., 0], np.exp(q[..., 1])
    schools = {f"school {i + 1}": mu + tau * q[..., 2 + i] for i in range(len(EFFECTS))}
    print(f"{'':8}    mean   error   exact      sd   R-hat     ESS")
    for (name, x), exact in zip(
        {"mu": mu, "tau": tau, **schools}.items(), exact_means(), strict=True
    ):
        r_hat, effective = diagnose(x)
        figures = x.mean(), x.std() / np.sqrt(effective), exact, x.std(), r_hat
        print(f"{name:8}{''.join(f'{figure:8.3f}' for figure in figures)}{effective:8.0f}")


if __name__ == "__main__":
    main()
