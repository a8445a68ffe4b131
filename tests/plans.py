"""The plan that the CPU back end makes for a graph whose shapes are declared."""

import symgrad as sg
from symgrad.compiler.pipeline import run_passes
from symgrad.runtime import native


def plan_of(outputs, updates=None):
    step = sg.compile(outputs, updates=updates, target="numpy")._definition.declared_step()
    return next(ir for name, ir in run_passes(step, native.host(), verified=True) if name == "plan")
