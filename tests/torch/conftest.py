import logging
from pathlib import Path

import pytest
import torch


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            for category in "DeprecationWarning", "FutureWarning":  # torch's, about its own code
                item.add_marker(pytest.mark.filterwarnings(f"ignore::{category}"))


@pytest.fixture(autouse=True)
def _fresh_torch():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def left_to_torch(caplog):
    """Gives the operators that the back end has logged so far."""
    caplog.set_level(logging.INFO, "symgrad.torch")
    return lambda: [x.args[0] for x in caplog.get_records("call") if x.name == "symgrad.torch"]
