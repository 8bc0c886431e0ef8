"""Networks from scikit-learn and PyTorch, and to PyTorch."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network
from sklearn.exceptions import NotFittedError
from torch import nn

import pympl

pytestmark = pytest.mark.usefixtures("short_runs")
X = np.random.default_rng(0).normal(size=(40, 4))


def run(module, dtype):
    return module(torch.from_numpy(X.astype(dtype))).detach().numpy()


@pytest.mark.parametrize(
    ("name", "options", "y"),
    [
        ("MLPClassifier", {"activation": "logistic"}, np.array(list("abc"))[X[:, :3].argmax(1)]),
        ("MLPClassifier", {"solver": "lbfgs"}, X[:, 0] > 0),
        ("MLPClassifier", {"early_stopping": True}, X > 0),
        ("MLPRegressor", {"activation": "tanh"}, X[:, :2]),
        ("MLPRegressor", {"loss": "poisson"}, abs(X[:, 0])),
    ],
)
def test_from_sklearn_predicts_and_warm_starts_alike(name, options, y):
    frame = pd.DataFrame(X, columns=list("abcd"))
    theirs = getattr(neural_network, name)(max_iter=4, random_state=0, warm_start=True, **options)
    ours = pympl.from_sklearn(theirs.fit(frame, y))
    assert ours.model_.feature_names == tuple("abcd")
    assert not np.shares_memory(ours.coefs_[0], theirs.coefs_[0])
    assert ours.score(frame, y) == pytest.approx(theirs.score(frame, y))
    method = "predict_proba" if name == "MLPClassifier" else "predict"
    for _ in range(2):
        assert_allclose(getattr(ours, method)(frame), getattr(theirs, method)(frame), atol=1e-9)
        ours.fit(frame, y)
        theirs.fit(frame, y)


def test_from_sklearn_refuses_other_things():
    with pytest.raises(NotFittedError):
        pympl.from_sklearn(neural_network.MLPRegressor())
    with pytest.raises(TypeError, match="BernoulliRBM"):
        pympl.from_sklearn(neural_network.BernoulliRBM())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_from_torch(dtype):
    torch.manual_seed(0)
    twice = nn.Linear(6, 6)
    module = nn.Sequential(
        *(nn.Flatten(), nn.Linear(4, 6, bias=False), nn.PReLU(), nn.LayerNorm(6, eps=0.1)),
        nn.Sequential(twice, nn.LeakyReLU(0.3), nn.Dropout(0.2), twice, nn.ELU(0.7)),
        *(nn.LayerNorm(6, elementwise_affine=False), nn.Mish(), nn.PReLU(6), nn.Tanh()),
        *(nn.Linear(6, 3), nn.SELU(), nn.ReLU(), nn.Sigmoid()),
    ).to(getattr(torch, dtype))
    for parameter in module.parameters():
        nn.init.normal_(parameter)
    model = pympl.from_torch(module)
    assert model.layers[4] is model.layers[7]
    assert_allclose(model(X), run(module.eval(), dtype), atol=1e-5, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_to_torch_and_back(dtype):
    tied, scaling = pympl.Dense(4, 6), pympl.Standardize.from_data(3 * X + 1)
    block = pympl.Residual([pympl.LayerNorm(6), pympl.Dense(6, 6, bias=False), pympl.PReLU()])
    layers = [scaling, pympl.Scale(4), tied, pympl.ELU(0.5), block, pympl.Dropout(0.5), tied.T]
    model = pympl.Sequential([*layers, scaling.inverse()], dtype, seed=0)
    pympl.Trainer(model, pympl.MSE(), pympl.Adam(0.05), seed=0).fit(X, X, 3)
    stream = torch.get_rng_state()
    module = pympl.to_torch(model)
    assert torch.equal(torch.get_rng_state(), stream)
    assert_allclose(run(module, dtype), model(X), atol=1e-5, strict=True)
    assert sum(parameter.numel() for parameter in module.parameters()) == model.n_parameters
    assert_array_equal(pympl.from_torch(module)(X), model(X))


def test_to_torch_takes_an_estimator_and_keeps_the_keys():
    estimator = pympl.MLPRegressor(max_iter=2, dropout=0.1).fit(X, X[:, 0])
    module = pympl.to_torch(estimator)
    assert list(module.state_dict()) == list(estimator.model_.state_dict())
    assert_allclose(run(module, "float64")[:, 0], estimator.predict(X))


def test_unsupported_layers_are_named():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    hooked = nn.Linear(4, 4)
    hooked.register_forward_hook(lambda module, x, y: 2 * y)
    for layer in (nn.BatchNorm1d(4), nn.Softmax(1), Doubled(4, 4), hooked):
        with pytest.raises(ValueError, match=f"layer 1, {type(layer).__name__}"):
            pympl.from_torch(nn.Sequential(nn.Linear(4, 4), layer))
    with pytest.raises(ValueError, match="layer 0, PeriodicEmbedding"):
        pympl.to_torch(pympl.Sequential([pympl.PeriodicEmbedding(4)], n_inputs=4))


def test_folds_of_a_network_from_torch_start_from_weights_that_can_learn():
    model = pympl.from_torch(nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 2)))
    trainer = pympl.Trainer(model, pympl.CrossEntropy(), pympl.Adam(0.05), seed=0)
    assert pympl.cross_validate(trainer, X, X[:, 0] > 0, epochs=50).mean > 0.8
