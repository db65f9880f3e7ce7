import json
import os
import re
import shutil
import sys
from pathlib import Path

from tests.journals import policy, row, write_run
from tests.test_docs import ROOT, run_shell


def test_the_guides_commands_exit_as_it_says(rca, here, monkeypatch):
    shutil.copytree(ROOT / "data/quickstart", here, dirs_exist_ok=True)
    write_run("base", row("c", saved="ok"))
    write_run("head", row("c", saved="fail"))
    Path("harness-policy.json").write_text(json.dumps(policy(no_regression={})))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    guide = rca("guide").out
    printed = run_shell("".join(re.findall(r"(?s)```sh\n(.*?)```", guide)))
    assert "Check: pass" in printed
    assert "regressed (exit 1)" in printed
    assert len(guide.split()) < 600
