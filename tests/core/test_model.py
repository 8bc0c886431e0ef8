import copy
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import pympl
from pympl import MLP, Dense, ReLU, Residual, Sequential, Standardize


def every_kind_of_layer():
    tied = Dense(5, 4, init="he", regularizer=pympl.L1(0.1) + pympl.MaxNorm(2), rate_scale=2)
    block = Residual([pympl.LayerNorm(4), Dense(4, 4), pympl.ELU(0.5), pympl.Dropout(0.1)])
    scaling = Standardize(np.arange(5) / 3, np.arange(1, 6) / 7)
    layers = [scaling, pympl.Scale(5), tied, pympl.PReLU(), block, tied.T, scaling.inverse()]
    return Sequential(layers, seed=0)


def test_forward_pass_follows_the_formulas(line):
    X, model = line[0], every_kind_of_layer().astype("float64")
    p = model.state_dict()
    mean, scale = np.arange(5) / 3, np.arange(1, 6) / 7
    z = (X - mean) / scale @ p["2.weight"].T
    h = np.where(z > 0, z, 0.25 * z)
    inner = (h - h.mean(1, keepdims=True)) / np.sqrt(h.var(1, keepdims=True) + 1e-5)
    inner = inner @ p["4.1.weight"].T
    h = h + np.where(inner > 0, inner, 0.5 * np.expm1(inner))
    np.testing.assert_allclose(model(X), h @ p["2.weight"] * scale + mean, 1e-10, 1e-12)
    np.testing.assert_allclose(model(X[3]), model(X)[3], 1e-12)


def test_mlp_inserts_dropout_only_where_it_is_positive():
    model = MLP([4, 8, 6, 2], "prelu", dropout=[0, 0.5])
    names = [type(layer).__name__ for layer in model.layers]
    assert names == ["Dense", "PReLU", "Dense", "PReLU", "Dropout", "Dense"]
    assert {key: value.shape for key, value in model.state_dict().items()} == {
        **{"0.weight": (8, 4), "0.bias": (8,), "1.weight": (8,)},
        **{"2.weight": (6, 8), "2.bias": (6,), "3.weight": (6,)},
        **{"5.weight": (2, 6), "5.bias": (2,)},
    }


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: MLP([4]), "from inputs to outputs"),
        (lambda: MLP([4, 0, 2]), "at least 1"),
        (lambda: MLP([4, 2.5]), "must be an integer"),
        (lambda: MLP([4, 2**40]), "at most"),
        (lambda: MLP([4, 3, 2], "gelu"), "'relu'.*got 'gelu'"),
        (lambda: MLP([4, 3, 2], dropout=[0.1, 0.2]), "each of 1 hidden"),
        (lambda: MLP([4, 3, 2], dropout=1.5), r"\[0, 1\]"),
        (lambda: MLP([4, 2], dtype="float16"), "dtype must be"),
        (lambda: Sequential([Dense(4, 3), ReLU(), Dense(2, 1)]), "layer 2.*takes 2.*gets 3"),
        (lambda: Sequential([Dense(4, 3), ReLU]), "an object such as"),
        (lambda: Sequential([Residual([Dense(4, 3)])]), "turn 4 values into 3"),
        (lambda: Sequential([ReLU()]), "n_inputs"),
        (lambda: Sequential([*MLP([4, 2])]), "drop its weights"),
        (lambda: Standardize([0], [0]), "positive"),
        (lambda: Dense(2, 2, regularizer=0.1), "L2"),
        (lambda: pympl.L2(-1), "strength"),
        (lambda: pympl.SGD(float("nan")), "lr"),
        (lambda: pympl.SGD(0.1, nesterov=True), "momentum"),
    ],
)
def test_mistakes_in_a_description_are_named(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


@pytest.mark.parametrize(
    ("after", "init", "variance"),
    [
        ([ReLU()], None, 2 / 300),
        ([pympl.LayerNorm(100), pympl.Dropout(0.1), ReLU()], None, 2 / 300),
        ([pympl.Tanh()], None, 2 / 400),
        ([pympl.SELU()], None, 1 / 300),
        ([], None, 2 / 400),
        ([ReLU()], "lecun", 1 / 300),
        ([], pympl.He(uniform=True), 2 / 300),
        ([], pympl.Normal(0.5), 0.25),
        ([], "zeros", 0),
    ],
)
def test_starting_weights(after, init, variance):
    state = Sequential([Dense(300, 100, init=init), *after], seed=0).state_dict()
    assert np.mean(state["0.weight"] ** 2) == pytest.approx(variance, 0.03)
    assert not state["0.bias"].any()


def test_a_seed_fixes_the_weights_in_either_dtype(assert_same_weights):
    assert_same_weights(MLP([3, 4, 2], seed=1), MLP([3, 4, 2], dtype="float64", seed=1))
    assert (MLP([3, 2])(np.ones(3)) != MLP([3, 2])(np.ones(3))).all()


def test_a_thousand_layers_keep_the_signals_size_and_learn(blobs):
    blocks = [Residual([pympl.LayerNorm(8), Dense(8, 8), ReLU(), Dense(8, 8)]) for _ in range(500)]
    model = Sequential([Dense(5, 8), *blocks, Dense(8, 3)], seed=0)
    assert model(blobs[0]).std() < 5
    history = pympl.Trainer(model, pympl.CrossEntropy(), pympl.Adam(), seed=0).fit(*blobs, 10)
    assert history["loss"][-1] < 0.5 * history["loss"][0]


def test_layers_are_immutable_and_models_own_their_weights():
    layers = [Dense(2, 2)]
    with pytest.raises(AttributeError):
        layers[0].n_out = 3
    first, second = Sequential(layers, seed=0), Sequential(layers, seed=0)
    first.state_dict()["0.bias"] += 5
    first.parameters()["0.bias"] += 1
    np.testing.assert_array_equal([first(np.zeros(2)), second(np.zeros(2))], [[1, 1], [0, 0]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("2.bias"), r"missing \['2.bias'\]"),
        (lambda state: state.update({"1.weight": 0}), r"unexpected \['1.weight'\]"),
        (lambda state: state.update({"2.weight": np.ones((4, 2))}), r"shape \(2, 4\)"),
        (lambda state: state.update({"2.bias": [0, np.nan]}), "'2.bias' holds NaN"),
        (lambda state: state.update({"2.bias": [0, 1e300]}), "too large for float32"),
    ],
)
def test_a_wrong_state_changes_nothing(change, message, assert_same_weights):
    model, state = MLP([3, 4, 2], seed=0), MLP([3, 4, 2], seed=1).state_dict()
    change(state)
    with pytest.raises(ValueError, match=message):
        model.load_state_dict(state)
    assert_same_weights(model, MLP([3, 4, 2], seed=0))


def test_ties_are_shown_and_counted_once():
    dense = Dense(4, 2)
    model = Sequential([dense, ReLU(), dense.T, Dense(4, 2)])
    state = model.state_dict()
    assert list(state) == ["0.weight", "0.bias", "2.bias", "3.weight", "3.bias"]
    assert model.n_parameters == 24
    for text in (repr(model), model.summary()):
        assert text.count("tied to layer 0") == 1
        assert "24" in text
    model.load_state_dict(state | {"2.weight": state["0.weight"].T})
    with pytest.raises(ValueError, match="tied"):
        model.load_state_dict(state | {"2.weight": state["0.weight"].T + 1})


@pytest.mark.parametrize("cut", range(1, 7))
def test_slices_are_trained_copies_that_join_again(cut, line):
    X, model = line[0], every_kind_of_layer().astype("float64")
    for view in model.parameters().values():
        view += 0.1
    front, back = model[:cut], model[cut:]
    joined = Sequential([front, back], "float64")
    expected = model(X)
    model.parameters()["2.weight"][...] = 0
    np.testing.assert_allclose(back(front(X)), expected, 1e-10)
    np.testing.assert_allclose(joined(X), expected, 1e-10)


def test_parts_built_from_the_same_layers_stay_untied(line):
    layers, X = [Dense(5, 5)], line[0]
    first, second = Sequential(layers, seed=0), Sequential(layers, seed=1)
    np.testing.assert_allclose(Sequential([first, second])(X), second(first(X)), atol=1e-5)


def through_json(model):
    architecture = json.loads(json.dumps(model.architecture()))
    return Sequential.from_architecture(architecture, model.state_dict())


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)), through_json]
)
def test_copies_keep_weights_ties_and_names(duplicate, line):
    model = every_kind_of_layer()
    model.feature_names = tuple("abcde")
    twin = duplicate(model)
    assert (repr(twin), twin.feature_names) == (repr(model), model.feature_names)
    np.testing.assert_array_equal(twin(line[0]), model(line[0]))
    twin.parameters()["2.weight"][...] = 0
    assert model.state_dict()["2.weight"].all()


def test_standardize_from_data_over_many_blocks(rng):
    X = 1e9 + rng.normal(size=(150_000, 4)) * [1, 100, 0, 1e-2]
    layer = Standardize.from_data(X)
    np.testing.assert_allclose(layer.mean, (X - 1e9).mean(axis=0) + 1e9, 1e-15)
    np.testing.assert_allclose(layer.scale, (X - 1e9).std(axis=0) + np.eye(4)[2], 1e-9)
    assert Standardize.from_data([1, 3]) == Standardize([2], [1])
    X[140_000, 1] = np.inf
    with pytest.raises(ValueError, match="inf in row 140000"):
        Standardize.from_data(X)


def test_show_config(capsys):
    pympl.show_config()
    text = capsys.readouterr().out
    assert pympl.get_config()["isa"] in text
    assert all(word in text for word in ("OpenMP", "threads", "bfloat16"))


def test_importing_needs_numpy_alone():
    script = (
        "import sys, numpy; before = set(sys.modules); import pympl;"
        "pympl.Trainer, pympl.Prune, pympl.functional;"
        "print(*{m.partition('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert set(output.split()) - {"numpy"} == {"pympl"}


def test_every_public_name_exists():
    assert all(hasattr(pympl, name) for name in pympl.__all__)
    assert not hasattr(pympl, "Missing")


@pytest.mark.parametrize("container", [Sequential, Residual])
def test_layers_outside_a_list_are_refused_with_the_mend(container):
    with pytest.raises(TypeError, match=r"the list \[Dense"):
        container(Dense(4, 4))
