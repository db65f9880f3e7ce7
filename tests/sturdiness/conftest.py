import shutil
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def samples(here):
    """A working directory with a file of each kind that users write, and evidence in `run`."""
    shutil.copytree(FIXTURES / "inputs", here, dirs_exist_ok=True)
    shutil.copytree(FIXTURES / "0.1.0/repeats", here / "run")
    shutil.copy(FIXTURES / "0.1.0/evidence.json", here)
    return here
