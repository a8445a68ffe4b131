"""Checks symgrad's import of each model: outputs against onnxruntime, gradients against torch."""

import sys

import click
import numpy as np
import torch

import symgrad as sg
import symgrad.onnx
from benchmarks.models import MODELS, with_onnxruntime, with_torch
from benchmarks.models.files import onnx_file
from benchmarks.models.matching import Unmatched, gradient_errors, in_peers_terms, match_by_value
from symgrad import sym

TOLERANCE = 1e-3  # absolute for outputs, and relative for gradients


def check(model):
    """Yields, for each of two shapes, a row of the table and whether it passes."""
    path = onnx_file(model)
    imported = sg.onnx.load(path)
    # The biases that torch makes as it folds batch norm are frozen at first.
    module = with_torch.source(model).double().requires_grad_()
    predict, expect = sg.compile(imported.outputs), with_onnxruntime.predictor(path)
    weights = {name: predict.params[each.name] for name, each in imported.trainable.items()}
    # Random slopes leave no part of the output out, and cancel nothing as a plain sum would.
    loss = sym.sum(imported.outputs[0] * sym.Variable("slopes", dtype="float32"))
    differentiate = sg.compile(sg.grad(loss, list(imported.trainable.values())))

    rng = np.random.default_rng(0)
    for sizes in ({}, model.module.OTHER_SIZES):
        batch = model.module.inputs(rng, **sizes)
        [actual], expected = predict(**batch), expect(batch)
        output_error = np.max(abs(actual - expected)) if actual.shape == expected.shape else np.inf

        slopes = rng.standard_normal(expected.shape, np.float32)
        their_weights, their_gradients = differentiate_in_torch(module, batch, slopes)
        gradients = dict(zip(weights, differentiate(**batch, slopes=slopes), strict=True))
        matches = match_by_value(weights, their_weights)
        errors = gradient_errors(in_peers_terms(gradients, matches), their_gradients)
        worst = max(errors, key=errors.get)

        shape = " x ".join(map(str, next(iter(batch.values())).shape))
        row = model, shape, f"{output_error:.1e}", len(errors), f"{errors[worst]:.1e}", worst
        yield row, output_error <= TOLERANCE and errors[worst] <= TOLERANCE


def differentiate_in_torch(module, batch, slopes):
    """The weights that have a gradient, and those gradients, by name and in float64."""
    tensors = map(torch.from_numpy, batch.values())
    module.zero_grad()
    output = module(*(each.double() if each.is_floating_point() else each for each in tensors))
    output.backward(torch.from_numpy(slopes).double())
    used = {name: weight for name, weight in module.named_parameters() if weight.grad is not None}
    return (
        {name: weight.detach().numpy() for name, weight in used.items()},
        {name: weight.grad.numpy() for name, weight in used.items()},
    )


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(MODELS))
def main(names):
    """Checks the models with these names, by default all, and prints their worst errors."""
    print_row("Model", "Input", "Output error", "Weights", "Gradient error", "Worst weight", "")
    print_row("---", "---", "---:", "---:", "---:", "---", "---")
    failures = []
    for name in names or MODELS:
        try:
            for row, passes in check(MODELS[name]):
                print_row(*row, "ok" if passes else "FAILS")
                if not passes:
                    failures.append(f"{name} at {row[1]}: an error is above {TOLERANCE:g}")
        except (Unmatched, sg.GraphError, sg.InputError, sg.CompilerError) as problem:
            print_row(name, *[""] * 5, "FAILS")
            failures.append(f"{name}: {problem}")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.models")
