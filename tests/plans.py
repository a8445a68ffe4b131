"""What the back ends make of a graph whose shapes are declared."""

import symgrad as sg
from symgrad.compiler.pipeline import Compilation, backend_for, timed_stages
from symgrad.runtime import native


def compilation_of(step, processor=None):
    return Compilation(step, backend_for(processor or native.host()), verified=True)


def stages_of(outputs, updates=None, processor=None):
    step = sg.compile(outputs, updates=updates, target="numpy")._definition.declared_step()
    return compilation_of(step, processor)


def plan_of(outputs, updates=None):
    return stages_of(outputs, updates).plan


def stage_text(step, stage, processor):
    return next(each for each in timed_stages(step, processor) if each.name == stage).text()
