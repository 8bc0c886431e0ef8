"""Traces against hand-worked values and PyTorch, and the gradient check."""

import numpy as np
import pytest
import torch
from scipy import sparse

import pympl
from pympl import MLP, MSE, CrossEntropy, Dense, Dropout, Sequential, check_gradients


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    return rng.normal(size=(7, 4)), rng.integers(0, 3, 7)


def test_a_hand_worked_pass():
    model = MLP([2, 2, 1])
    model.load_state_dict(
        {"0.weight": [[1, 1], [1, -1]], "0.bias": [0, 0], "2.weight": [[2, 3]], "2.bias": [-1]}
    )
    trace = model.trace([1, 2], 3, MSE(), pympl.L2(0.5))
    hidden, last = trace.layers
    assert (hidden.z.tolist(), hidden.h.tolist(), last.z.tolist()) == ([[3, -1]], [[3, 0]], [[5]])
    assert (trace.loss, trace.penalty, trace.J) == (2, 4.25, 6.25)
    assert (last.dz.tolist(), last.dW.tolist(), last.db.tolist()) == ([[2]], [[7, 1.5]], [2])
    assert (hidden.dh.tolist(), hidden.dz.tolist()) == ([[4, 6]], [[4, 0]])
    assert (hidden.dW.tolist(), trace.dx.tolist()) == ([[4.5, 8.5], [0.5, -0.5]], [[4, 4]])
    printed = " ".join(str(trace).split())
    order = ["z = W x + b [[ 3 -1]]", "= 2 + 4.25 = 6.25", "relu′(z) [[ 4 0]]", "∂J/∂x"]
    assert sorted(order, key=printed.index) == order


def test_every_value_equals_pytorchs_under_the_same_masks(data):
    X, y = data
    block = pympl.Residual([pympl.LayerNorm(5), pympl.ELU(), Dense(5, 5)])
    layers = [Dropout(0.2), Dense(4, 5), pympl.Tanh(), Dropout(0.5), block, pympl.ReLU()]
    model = Sequential([*layers, Dense(5, 3)], "float64", seed=0)
    trace = model.trace(X, y, CrossEntropy())
    assert [step.position for step in trace.layers] == ["0", "1", "4.0", "4.2", "4", "6"]
    assert set(trace.layers[1].mask.flat) == {0, 2}

    p = {key: torch.tensor(value, requires_grad=True) for key, value in model.state_dict().items()}
    nn, expected = torch.nn.functional, []

    def layer(z, activation=None):
        h, mask = activation(z) if activation else z, trace.layers[len(expected)].mask
        output = h if mask is None else h * torch.tensor(mask)
        expected.append({"z": z, "h": h, "output": output})
        for value in expected[-1].values():
            value.retain_grad()
        return output

    x = torch.tensor(X, requires_grad=True)
    hidden = layer(nn.linear(layer(x), p["1.weight"], p["1.bias"]), torch.tanh)
    inner = layer(nn.layer_norm(hidden, (5,), p["4.0.weight"], p["4.0.bias"]), nn.elu)
    summed = layer(hidden + layer(nn.linear(inner, p["4.2.weight"], p["4.2.bias"])), nn.relu)
    loss = nn.cross_entropy(layer(nn.linear(summed, p["6.weight"], p["6.bias"])), torch.tensor(y))
    loss.backward()

    pairs = [(trace.J, loss), (trace.dx, x.grad)]
    for step, values in zip(trace.layers, expected, strict=True):
        for name, value in values.items():
            pairs += [(getattr(step, name), value), (getattr(step, f"d{name}"), value.grad)]
        if step.dW is not None:
            pairs += [(step.dW, p[f"{step.position}.weight"].grad)]
            pairs += [(step.db, p[f"{step.position}.bias"].grad)]
    for ours, theirs in pairs:
        np.testing.assert_allclose(ours, theirs.detach(), atol=1e-12)


def test_without_dropout_a_trace_has_the_models_gradients(data):
    model, arguments = MLP([4, 6, 3], "prelu", 0.5, seed=0), (CrossEntropy(), pympl.L1(0.1))
    trace = model.trace(sparse.csr_array(data[0]), data[1], *arguments, dropout=False)
    objective, gradients = model.gradients(*data, *arguments)
    assert trace.layers[0].mask is None
    assert objective == pytest.approx(trace.J)
    assert list(trace.gradients) == list(gradients)
    for key, gradient in gradients.items():
        np.testing.assert_allclose(trace.gradients[key], gradient, atol=1e-6)
    masks = [
        model.trace(*data, *arguments, seed=seed).layers[0].mask.tolist() for seed in (1, 1, 2)
    ]
    assert masks[0] == masks[1] != masks[2]


def test_tied_weights_show_one_gradient(data):
    encoder = Dense(4, 2)
    model = Sequential([encoder, pympl.Tanh(), encoder.T], "float64", seed=0)
    trace = model.trace(data[0], data[0], MSE())
    first, second = trace.layers
    np.testing.assert_allclose(first.dW, first.dz.T @ trace.x + (second.dz.T @ first.h).T)
    np.testing.assert_array_equal(second.dW, first.dW.T)
    assert "summed over its uses" in str(trace)


@pytest.mark.parametrize("activation", pympl.activations.ACTIVATIONS)
@pytest.mark.parametrize("scale", [1, 1000])
def test_true_gradients_pass_the_check(activation, scale, data):
    model = MLP([4, 6, 5, 3], activation, dropout=0.5, seed=0)
    before = model.state_dict()
    check = check_gradients(model, data[0] * scale, data[1], CrossEntropy(), pympl.L2(0.1))
    assert check, check
    assert list(check.errors) == list(before)
    np.testing.assert_equal(model.state_dict(), before)


@pytest.mark.parametrize("factor", [1.001, 2, 0, -1])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_a_wrong_derivative_fails_the_check(factor, activation, data):
    def loss(z, y):
        return (z - y) ** 2 / 2, (z - y) * factor

    check = check_gradients(MLP([4, 6, 1], activation, seed=0), *data, loss)
    assert not check
    assert check.max_error == pytest.approx(abs(factor - 1) / max(1, factor), 0.01)
    assert "differs" in str(check)


def test_kinks_are_left_out_and_pruned_weights_checked():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [1, 0, 0, 1]
    check = check_gradients(MLP([2, 4, 1], seed=0), X, y, MSE(), samples=None)
    assert check
    assert check.kinks == 4  # The first row meets each hidden bias of zero.
    trainer = pympl.Trainer(MLP([2, 4, 1], "tanh", seed=0), MSE(), pympl.SGD(0.1))
    trainer.fit(X, y, 3, callbacks=[pympl.Prune(0.5)])
    assert check_gradients(trainer.model, X, y, MSE(), pympl.L1(0.1) + pympl.GroupLasso(0.1))
