"""Each plot draws the right numbers on the Axes that it is given."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgba
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import pympl

pytestmark = pytest.mark.usefixtures("scratch_folder")
X = np.random.default_rng(0).normal(size=(50, 2))
Y = (X[:, 0] > 0).astype(int)


def lines(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def test_learning_curves_mark_the_best_epoch():
    history = pympl.History({"loss": [3, 2, 1], "val_loss": [4, 2.5, 3], "lr": [1, 1, 0.5]})
    given = plt.subplots()[1]
    assert history.plot(ax=given) is given
    assert {name: xy.tolist() for name, xy in lines(given).items()} == {
        "validation": [[1, 4], [2, 2.5], [3, 3]],
        "training": [[1, 3], [2, 2], [3, 1]],
        "best epoch: 2": [[2, 2.5]],
    }
    assert lines(history.plot("lr", label="run"))["run"][:, 1].tolist() == [1, 1, 0.5]
    with pytest.raises(ValueError, match="metric must be one of 'loss'"):
        history.plot("auc")


def test_layer_statistics():
    model, loss = pympl.MLP([2, 8, 8, 2], "tanh", dropout=0.5, seed=0), pympl.CrossEntropy()
    weights = [g for key, g in model.gradients(X, Y, loss)[1].items() if key.endswith("weight")]
    drawn = lines(pympl.plot_layer_gradients(model, X, Y, loss, label="a"))["a"]
    np.testing.assert_allclose(drawn[:, 1], [np.sqrt(np.mean(g**2)) for g in weights], 1e-5)
    ax = pympl.plot_layer_activations(model, X, label="a")
    hidden = [model[:2](X), model[:5](X)]
    np.testing.assert_allclose(lines(ax)["a"][:, 1], [h.mean() for h in hidden], atol=1e-6)
    top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(max(h.mean() + h.std() for h in hidden), 1e-5)


@pytest.mark.parametrize("kind", ["model", "trainer", "estimator"])
def test_the_boundary_lies_where_the_prediction_changes(kind):
    model = pympl.MLP([2, 1])
    model.load_state_dict({"0.weight": [[1, 0]], "0.bias": [0]})
    frame, labels = pd.DataFrame(X, columns=["u", "v"]), np.array(["no", "yes"])[Y]
    classifier, y = {
        "model": (model, Y),
        "trainer": (pympl.Trainer(model, pympl.BinaryCrossEntropy(), pympl.Adam()), np.eye(2)[Y]),
        "estimator": (LogisticRegression(C=1e3).fit(frame, labels), labels),
    }[kind]
    ax = pympl.plot_decision_boundary(classifier, frame, y, resolution=40)
    regions, across = ax.images[0].get_array(), np.linspace(*ax.images[0].get_extent()[:2], 40)
    assert (regions[:, across < -0.3] == to_rgba("C0")).all()
    assert (regions[:, across > 0.3] == to_rgba("C1")).all()
    np.testing.assert_array_equal(ax.collections[1].get_offsets(), X[Y == 1])
    assert ax.get_xlabel() == "u"
    with pytest.raises(ValueError, match=r"shape \(m, 2\)"):
        pympl.plot_decision_boundary(classifier, np.ones((4, 3)))


def test_activations_come_with_their_derivatives():
    drawn = lines(pympl.plot_activation_functions(["sigmoid", pympl.LeakyReLU(0.2)]))
    z, value = drawn["sigmoid"].T
    np.testing.assert_allclose(value, expit(z))
    np.testing.assert_allclose(drawn["sigmoid′"][:, 1], expit(z) * expit(-z))
    assert set(drawn["LeakyReLU(alpha=0.2)′"][:, 1]) == {0.2, 1}


def test_a_missing_matplotlib_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"\.\[plot\]"):
        pympl.plot_activation_functions()
