"""A GPU on the host, which runs the kernels that a real one gets and checks all that they do."""

from symgrad.runtime.cuda.simulator.device import Simulator
from symgrad.runtime.cuda.simulator.reports import SimulatorError

__all__ = ["Simulator", "SimulatorError"]
