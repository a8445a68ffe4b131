"""What the back ends make of a graph whose shapes are declared."""

import symgrad as sg
from symgrad.compiler.pipeline import run_passes, timed_stages
from symgrad.runtime import native


def plan_of(outputs, updates=None):
    step = sg.compile(outputs, updates=updates, target="numpy")._definition.declared_step()
    return next(ir for name, ir in run_passes(step, native.host(), verified=True) if name == "plan")


def stage_text(step, stage, processor):
    return next(each for each in timed_stages(step, processor) if each.name == stage).text()
