import subprocess
import sys

import pytest

GROUPS = ["check", "csv", "harness", "legacy", "metric", "policy", "quickstart", "score", "winner"]


@pytest.mark.parametrize("group", GROUPS)
def test_redcrown_conformance_cases(outside, group):
    folder = outside / "redcrown"
    runner = [sys.executable, "-B", folder / "run.py", folder / "cases", "--only", f"{group}-*"]
    program = [sys.executable, "-m", "rc_analytics"]
    done = subprocess.run([*runner, "--", *program], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
