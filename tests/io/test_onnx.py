"""Exported graphs, run by ONNX Runtime."""

import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

import pympl
from pympl.activations import ACTIVATIONS


def run(exported, X):
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, {"input": X}), strict=True))


def assert_close(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    tolerance = 100 * np.finfo(expected.dtype).eps * max(1, np.abs(expected).max(initial=0))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def test_every_layer_on_any_batch(model, X):
    exported, X = pympl.to_onnx(model), X.astype(model.dtype)
    for batch in (X, X[:1]):
        assert_close(run(exported, batch)["output"], model(batch))


def test_the_exported_models_have_every_public_layer(all_layers):
    public = [getattr(pympl, name) for name in pympl.__all__]
    layer_types = {c for c in public if isinstance(c, type) and issubclass(c, pympl.layers.Layer)}
    plans = (pympl.Sequential(layers)._plan for layers in all_layers)
    assert layer_types <= {type(node.layer) for plan in plans for node in plan.nodes}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_hold_on_huge_inputs(name, dtype):
    model = pympl.Sequential([ACTIVATIONS[name]()], dtype, n_inputs=6)
    z = np.array([[-1e30, -800, -30, 30, 800, 1e30]], dtype)
    np.testing.assert_allclose(run(pympl.to_onnx(model), z)["output"], model(z), 1e-6, 1e-6)


def test_tied_weights_are_stored_once_under_their_keys():
    dense = pympl.Dense(4, 3)
    model = pympl.Sequential([dense, pympl.ReLU(), dense.T])
    assert [t.name for t in pympl.to_onnx(model).graph.initializer] == list(model.state_dict())


def test_a_loss_turns_outputs_into_predictions(X):
    loss = pympl.MultiTask(
        kind=(slice(0, 3), pympl.CrossEntropy()),
        flags=(slice(3, 5), pympl.BinaryCrossEntropy()),
        counts=(slice(5, 7), pympl.Poisson()),
        input=(slice(7, 9), pympl.Huber()),
    )
    X = X.astype(np.float32) / 4
    trainer = pympl.Trainer(pympl.MLP([4, 8, 9], seed=0), loss, pympl.Adam())
    outputs = run(pympl.to_onnx(trainer.model, loss), X)
    for task, expected in (trainer.predict(X) | trainer.predict_proba(X)).items():
        assert_close(outputs.pop(f"{task}_output"), expected)
    assert not outputs


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_ensemble_gives_its_average_before_and_after_saving(dtype, X, path):
    loss = pympl.MultiTask(kind=(slice(3), pympl.CrossEntropy()), size=(slice(3, 5), pympl.MSE()))
    trainer = pympl.Trainer(pympl.MLP([4, 8, 5], dtype=dtype), loss, pympl.Adam(0.01), seed=0)
    y = {"kind": np.arange(len(X)) % 3, "size": X[:, :2]}
    bagging = pympl.Bagging(trainer, 3, n_jobs=1).fit(X, y, 2)
    bagging.save(path)
    exported = pympl.to_onnx(bagging)
    assert pympl.to_onnx(pympl.load(path)) == exported
    outputs = run(exported, X.astype(dtype))
    assert_close(outputs["kind_output"], bagging.predict_proba(X)["kind"])
    assert_close(outputs["size_output"], bagging.predict(X)["size"])


def test_column_names_go_into_the_metadata(X):
    trainer = pympl.Trainer(pympl.MLP([4, 1]), pympl.MSE(), pympl.SGD(0.01))
    trainer.fit(pd.DataFrame(X, columns=list("abcé")), X[:, 0], 1)
    (entry,) = pympl.to_onnx(trainer.model).metadata_props
    assert (entry.key, json.loads(entry.value)) == ("feature_names", list("abcé"))


def test_what_is_no_model_is_refused():
    with pytest.raises(TypeError, match="model_"):
        pympl.to_onnx(pympl.Dense(2, 2))
