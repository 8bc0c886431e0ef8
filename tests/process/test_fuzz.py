"""Nothing that Python can pass crashes the interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ENVIRONMENT = {
    "MALLOC_PERTURB_": "165",  # glibc then fills freed memory, so that a use of it shows.
    # The stacks of many threads would not fit under the script's cap on memory.
    "OMP_THREAD_LIMIT": "5",
    "OPENBLAS_NUM_THREADS": "1",
}


@pytest.mark.parametrize(("target", "count"), [("api", 150), ("engine", 400)])
def test_spoiled_arguments_raise_or_work(target, count):
    script = Path(__file__).with_name("fuzz.py")
    result = subprocess.run(
        [sys.executable, "-X", "faulthandler", script, target, "0", str(count)],
        env=os.environ | ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=300,
    )
    last_line = result.stdout.splitlines()[-1]
    assert result.returncode == 0, f"seed {last_line}: {result.stderr}"
    worked, raised = map(int, last_line.split())
    assert min(worked, raised) > count / 2
