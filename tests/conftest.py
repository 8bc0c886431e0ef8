"""Fixtures that several test modules share."""

import matplotlib.pyplot as plt
import pytest


@pytest.fixture
def scratch_folder(tmp_path, monkeypatch):
    """An empty working directory for a user's script, whose figures need no screen."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield tmp_path
    plt.close("all")
