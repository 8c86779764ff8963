import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("cases", "seconds"),
    [(57, 300), pytest.param(10**9, 600, marks=[pytest.mark.slow, pytest.mark.timeout(800)])],
    ids=["quick", "ten minutes"],
)
def test_damaged_label_files_are_read_or_refused(tmp_path, cases, seconds):
    """In a process of its own, which has the caps on memory and time."""
    command = [sys.executable, "-m", "corpora.fuzzing", tmp_path, "0", str(cases), str(seconds)]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    read, _, refused, _ = result.stdout.split()
    assert min(int(read), int(refused)) > 0
