"""Round trips, and saves that fail."""

import errno
import os
import pickle
import resource
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pympl
from pympl.io.files import read_tree, write_tree


def test_every_layer_round_trips_bit_for_bit(model, X, path, assert_identical):
    model.save(path)
    loaded = pympl.load(path)
    assert_identical(loaded, model)
    assert loaded.layers == model.layers
    assert loaded(X).tobytes() == model(X).tobytes()


@pytest.mark.parametrize("by", ["weight", "unit"])
def test_a_pruned_model_keeps_its_zeros_and_names_and_trains_on(by, X, path, assert_identical):
    frame = pd.DataFrame(X, columns=["a", "$", "größe", '"'])
    model = pympl.MLP([4, 20, 1], seed=0)

    def train(model, callbacks=()):
        trainer = pympl.Trainer(model, pympl.MSE(), pympl.Adam(0.01), seed=0)
        trainer.fit(frame, X[:, 0], 4, callbacks=callbacks)

    train(model, [pympl.Prune(0.5, by=by)])
    model.save(str(path))
    loaded = pympl.load(str(path))
    assert loaded.feature_names == tuple(frame.columns)
    train(loaded)
    train(model)
    assert_identical(loaded, model)
    assert np.count_nonzero(loaded.state_dict()["0.weight"]) < 60


def test_signed_zeros_and_denormals_survive(path, assert_identical):
    model = pympl.MLP([4, 1])
    model.load_state_dict({"0.weight": [[-0.0, 1e-45, -3.4e38, 1e-39]], "0.bias": [0.0]})
    model.save(path)
    assert_identical(pympl.load(path), model)


def test_the_tensors_are_the_state_dict(path, opened):
    model = pympl.MLP([4, 70, 2])
    model.save(path)
    np.testing.assert_equal(opened(path)[1], model.state_dict())


def test_a_version_1_file_loads_for_ever():
    """Never write this file again. Its weights are sin 1, sin 2, ... in `state_dict` order."""
    model = pympl.load(Path(__file__).with_name("version1.safetensors"))
    assert model.feature_names == ("height", "age", "group")
    values = np.concatenate([value.ravel() for value in model.state_dict().values()])
    expected = np.sin(np.arange(1.0, len(values) + 1))
    np.testing.assert_allclose(values[values != 0], expected[values != 0], atol=1e-7)
    assert model.architecture()["pruned"] == ["4.weight"]
    np.testing.assert_allclose(model([1.5, 30, 1]), [0.582488, 0.419151], rtol=1e-5)


def test_a_tree_of_any_values_round_trips(path):
    grid = np.arange(12.0).reshape(3, 4)
    tree = {
        "arrays": [
            grid.T,
            grid[::2, ::-1],
            grid.astype(">f4"),
            grid > 3,
            grid[:0],
            grid[0, 0, ...],
        ],
        "arrays/0": np.arange(3, dtype=np.uint8),
        "__metadata__": np.ones(1),
        "numbers": [np.nan, -np.inf, np.float32(0.5), 2**70, None, True, "\ud800"],
        "keys": [{"$": "array"}, {1: "a", 2.5: "b", None: "c"}],
        "loss": pympl.CrossEntropy(class_weight={2: 0.5}),
    }
    tasks = pympl.MultiTask(a=(slice(2), pympl.Huber(2)), b=(slice(2, None), pympl.MSE(), 3))
    write_tree(path, "test", [tree, tasks])
    kind, (loaded, loaded_tasks) = read_tree(path)
    np.testing.assert_equal(loaded, tree)
    assert (kind, loaded_tasks.tasks) == ("test", tasks.tasks)


def test_what_could_not_be_loaded_is_not_saved(path):
    model = pympl.MLP([4, 2])
    model.save(path)
    before = path.read_bytes()
    model.parameters()["0.bias"][0] = np.nan
    with pytest.raises(ValueError, match=r"0\.bias.*NaN"):
        model.save(path)
    nested = pympl.ReLU()
    for _ in range(60):
        nested = pympl.Residual([nested])
    with pytest.raises(ValueError, match="nests deeper"):
        pympl.Sequential([nested], n_inputs=2).save(path)
    with pytest.raises(TypeError, match=r"'hooks/0'.*never code"):
        write_tree(path, "test", {"hooks": [print]})
    assert path.read_bytes() == before


def test_a_full_disk_leaves_the_previous_file_and_no_draft(path):
    pympl.MLP([4, 2]).save(path)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            pympl.MLP([300, 300]).save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_kill_in_the_middle_of_writing_leaves_the_previous_file(path):
    pympl.MLP([4, 2]).save(path)
    before = path.read_bytes()
    script = f"""
import resource, signal, pympl
model = pympl.MLP([300, 300])
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
model.save({str(path)!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGXFSZ
    assert sorted(file.stat().st_size for file in path.parent.iterdir()) == [len(before), 100_000]
    assert path.read_bytes() == before


def test_saving_keeps_links_and_permissions(path, tmp_path):
    pympl.MLP([4, 2]).save(path)
    path.chmod(0o600)
    link = tmp_path / "latest"
    link.symlink_to(path.name)
    pympl.MLP([4, 3]).save(link)
    assert link.is_symlink()
    assert pympl.load(path).n_outputs == 3
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_bad_places_are_named(tmp_path):
    model = pympl.MLP([4, 2])
    with pytest.raises(FileNotFoundError, match="absent"):
        model.save(tmp_path / "absent" / "model")
    with pytest.raises(IsADirectoryError):
        model.save(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        model.save(tmp_path / "pipe")


def test_files_and_pickles_cross_instruction_sets(X, tmp_path, assert_identical):
    """Widths on both sides of each set's vector length, where the engine's layouts differ."""
    model = pympl.MLP([4, 70, 9, 40, 5, 17, 3], dropout=0.1, seed=0)
    trainer = pympl.Trainer(model, pympl.MSE(), pympl.Adam(), seed=0)
    trainer.fit(X, X[:, :3], 2, callbacks=[pympl.Prune(0.5)])
    model.save(tmp_path / "model")
    (tmp_path / "trainer").write_bytes(pickle.dumps((trainer, X)))
    script = """
import os, pickle, sys, pympl
assert pympl.get_config()["isa"] == os.environ["PYMPL_ISA"]
pympl.load(sys.argv[1] + "/model").save(sys.argv[1] + "/model")
trainer, X = pickle.load(open(sys.argv[1] + "/trainer", "rb"))
unchanged = pickle.dumps(trainer)
trainer.fit(X, X[:, :3], 1)
sys.stdout.buffer.write(pickle.dumps((unchanged, trainer.model)))
"""
    state = trainer.state()
    saved = model[:]
    trainer.fit(X, X[:, :3], 1)
    for isa in pympl.get_config()["available_isas"]:
        command, environment = [sys.executable, "-c", script, tmp_path], {"PYMPL_ISA": isa}
        output = subprocess.check_output(command, env=os.environ | environment)
        unchanged, trained = pickle.loads(output)
        np.testing.assert_equal(pickle.loads(unchanged).state(), state)
        assert_identical(pympl.load(tmp_path / "model")[:], saved)
        np.testing.assert_allclose(trained(X), model(X), rtol=1e-3, atol=1e-4)
