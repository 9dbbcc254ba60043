import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_without_conda_one_line_says_how_to_get_micromamba(tmp_path):
    for name in ("Makefile", "environment.yml", "pyproject.toml", "setup.py"):
        shutil.copy(ROOT / name, tmp_path)
    command = [shutil.which("make"), "demo"]
    done = subprocess.run(
        command, cwd=tmp_path, env={"PATH": str(tmp_path)}, capture_output=True, text=True
    )
    assert done.returncode != 0
    (line,) = done.stderr.splitlines()
    assert "Get micromamba" in line
