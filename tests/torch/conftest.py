import logging
from pathlib import Path

import pytest
import torch

# About torch's own code. Dynamo causes the last at each graph break.
TORCH_S_OWN = ":DeprecationWarning", ":FutureWarning", "The .grad attribute"


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            for warning in TORCH_S_OWN:
                item.add_marker(pytest.mark.filterwarnings(f"ignore:{warning}"))


@pytest.fixture(autouse=True)
def _fresh_torch():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def left_to_torch(caplog):
    """Gives the operators that the back end has logged so far."""
    caplog.set_level(logging.INFO, "symgrad.torch")
    return lambda: [x.args[0] for x in caplog.get_records("call") if x.name == "symgrad.torch"]
