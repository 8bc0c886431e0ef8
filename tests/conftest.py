"""Fixtures that several test modules share."""

import signal

import matplotlib.pyplot as plt
import pytest


@pytest.fixture
def scratch_folder(tmp_path, monkeypatch):
    """An empty working directory for a user's script, whose figures need no screen."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield tmp_path
    plt.close("all")


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_raises():
    """A shell starts background jobs with Ctrl-C ignored, and tests would wait for it for ever."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
