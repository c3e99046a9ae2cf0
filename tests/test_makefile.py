"""The Makefile creates .venv with the Python version of .python-version, and with no other."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
VERSION = (ROOT / ".python-version").read_text().strip()

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def write_other_python(path):
    """Write an interpreter that reports version 3.99 to the code passed with -c."""
    write_script(path, f'exec "{sys.executable}" -c "import sys; sys.version_info = 3, 99, 0; $2"')


@pytest.fixture
def checkout(tmp_path):
    """A copy of the build files. Its `tools` directory has a python3 of another version and an unresolved shim."""
    for name in ("Makefile", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    write_other_python(tmp_path / "tools/python3")
    write_script(tmp_path / f"tools/python{VERSION}", "exit 127")
    (tmp_path / "tools/cat").symlink_to(shutil.which("cat"))
    return tmp_path


def run_make(checkout, *arguments):
    environment = {"PATH": f"{checkout / 'tools'}:{checkout / 'my python'}"}
    command = [shutil.which("make"), *arguments]
    return subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("arguments", [[], ["PYTHON=python3"]])
def test_make_explains_how_to_get_a_missing_python_and_keeps_the_venv(checkout, arguments):
    write_other_python(checkout / ".venv/bin/python")
    result = run_make(checkout, "install", *arguments)
    assert result.returncode != 0
    assert f"uv python install {VERSION}" in result.stderr
    assert (checkout / ".venv/bin/python").exists()


def test_make_replaces_a_venv_of_another_version_and_reuses_the_new_one(checkout):
    write_script(checkout / f"my python/python{VERSION}", f'exec "{sys.executable}" "$@"')
    write_other_python(checkout / ".venv/bin/python")
    for name in ("bin/pip", "plain"):
        (checkout / ".venv" / name).touch()
    assert "--editable" in run_make(checkout, "--dry-run", "install").stdout

    assert run_make(checkout, ".venv/bin/pip").returncode == 0
    assert f"version = {VERSION}." in (checkout / ".venv/pyvenv.cfg").read_text()
    assert not (checkout / ".venv/plain").exists()

    (checkout / ".venv/plain").touch()
    assert run_make(checkout, "--question", "install").returncode == 0
