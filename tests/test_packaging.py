"""The wheel holds the whole product, and works away from the checkout."""

import json
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
INSTALLED_AS = {
    "rc_analytics": "rc_analytics",
    "sql": "rc_analytics/sql",
    "data": "rc_analytics/data",
}


def run(*command, cwd=None, code=0):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


def pip(*arguments):
    run(sys.executable, "-m", "pip", *arguments, "--no-deps", "--no-index")


def files(folder):
    found = (path for path in (ROOT / folder).rglob("*") if path.is_file())
    return [path.relative_to(ROOT / folder) for path in found if "__pycache__" not in path.parts]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy, so that nothing left by an earlier build can get in."""
    source = tmp_path_factory.mktemp("source")
    for folder in INSTALLED_AS:
        shutil.copytree(ROOT / folder, source / folder)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    pip("wheel", "--no-build-isolation", "--wheel-dir", source / "dist", source)
    return next(source.glob("dist/*.whl"))


def test_every_module_query_template_and_example_is_shipped(wheel):
    wanted = {
        f"{home}/{file.as_posix()}"
        for folder, home in INSTALLED_AS.items()
        for file in files(folder)
        if file.name != "README.md"
    }
    with zipfile.ZipFile(wheel) as archive:
        missing = sorted(wanted - set(archive.namelist()))
    assert not missing, "list these under tool.setuptools in pyproject.toml"


def test_the_quickstart_runs_from_the_wheel(wheel, tmp_path):
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    pip("--python", home / "bin/python", "install", wheel)
    site = next(home.glob("lib/*/site-packages"))
    # This lends our libraries, but not the editable install, whose own .pth file is not followed.
    libraries = [entry for entry in sys.path if entry.endswith("-packages")]
    (site / "libraries.pth").write_text("\n".join(libraries))

    def rca(*arguments, code=0):
        command = (home / "bin/rca", *arguments, "--format", "json")
        return json.loads(run(*command, cwd=tmp_path, code=code))

    data = site / "rc_analytics/data/quickstart"
    rca("score", data / "request.json", "--evidence", "run")
    check = ("check", "run", "--baseline", "run", "--baseline-candidate-id", "v1")
    check += ("--policy", data / "policy.json", "--candidate-id")
    assert rca(*check, "v2")["status"] == "pass"
    assert rca(*check, "v3", code=2)["status"] == "fail"
    assert rca(*check, "v4", code=2)["status"] == "indeterminate"
