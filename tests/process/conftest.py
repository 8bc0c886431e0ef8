"""Tests that could kill or hang a process run in one of their own."""

import inspect
import os
import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import os, sys
import numpy as np

def problem(loss=None, **options):
    import pympl
    X = np.random.default_rng(0).normal(size=(512, 128)).astype(np.float32)
    model = pympl.MLP([128, 256, 256, 3], dropout=0.1, seed=0)
    loss = loss or pympl.CrossEntropy()
    trainer = pympl.Trainer(model, loss, pympl.Adam(), batch_size=256, seed=0, **options)
    return trainer, X, np.arange(512) % 3
"""


@pytest.fixture
def in_new_process():
    """Runs a function that needs nothing but its arguments and imports, and returns its output.

    Its first argument is `problem`, which gives a trainer whose steps are worth several threads,
    and data for it. Anything on the error stream is a failure.
    """

    def run(function, *arguments, **environment):
        source = textwrap.dedent(inspect.getsource(function))
        script = f"{PRELUDE}\n{source}\n{function.__name__}(problem, *{arguments!r})"
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("OMP_")}
        result = subprocess.run(
            [sys.executable, "-X", "faulthandler", "-c", script],
            env=inherited | {"OPENBLAS_NUM_THREADS": "1"} | environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert (result.returncode, result.stderr) == (0, ""), result.stderr
        return result.stdout.strip()

    return run
