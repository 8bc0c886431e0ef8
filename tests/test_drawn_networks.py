"""Whole networks, losses, batch sizes and thread counts, drawn at random, against autograd."""

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from scipy import sparse
from torch.nn import functional

import pympl
from pympl.activations import ACTIVATIONS
from pympl.layers import Transposed

# Around each vector length and tile size.
WIDTHS = st.integers(1, 20) | st.sampled_from([31, 32, 33, 48, 63, 64, 65, 97, 129, 200])
ROWS = st.integers(1, 14) | st.sampled_from([31, 64, 97, 200, 530, 1100])
KINDS = ["dense"] * 5 + ["activation"] * 4 + ["dropout", "norm", "scale", "standardize"]
KINDS += ["residual", "tied", "mirrored", "periodic"]
RATE, MOMENTUM = 0.01, 0.5


def draw_layers(draw, width, depth=0):
    """A run of layers, and the width that it gives."""
    layers = []
    for kind in draw(st.lists(st.sampled_from(KINDS), min_size=1, max_size=7 - 2 * depth)):
        if kind == "dense":
            layers.append(pympl.Dense(width, width := draw(WIDTHS), draw(st.booleans())))
        elif kind == "activation":
            others = [pympl.ELU(0.5), pympl.LeakyReLU(-0.3), pympl.ReLU(), pympl.ReLU()]
            layers.append(draw(st.sampled_from([a() for a in ACTIVATIONS.values()] + others)))
        elif kind == "dropout":
            layers.append(pympl.Dropout(draw(st.sampled_from([0.3, 0.8, 0, 1]))))
        elif kind in ("norm", "scale"):
            layers.append(pympl.LayerNorm(width, 0.05) if kind == "norm" else pympl.Scale(width))
        elif kind == "standardize":
            mean, scale = np.linspace(-1, 0.7, width), np.linspace(0.5, 2, width)
            layers.append(pympl.Standardize(mean, scale, draw(st.booleans())))
        elif kind == "residual" and depth < 2:
            inner, last = draw_layers(draw, width, depth + 1)
            layers.append(pympl.Residual(inner + [pympl.Dense(last, width)] * (last != width)))
        elif kind == "periodic":
            columns = draw(st.integers(1, min(width, 5)))
            layers.append(pympl.PeriodicEmbedding(width, columns, 2, draw(st.integers(1, 18))))
            width += 2 * columns
        else:
            dense = pympl.Dense(width, width if kind == "tied" else draw(WIDTHS))
            layers += [dense, pympl.Tanh(), dense if kind == "tied" else dense.T]
    return layers, width


def draw_loss(draw, rng, rows, width):
    """A loss, targets for it, and the function from outputs and targets to each row's loss."""
    names = ["mse", "mae", "huber", "poisson", "binary", "custom"]
    name = draw(st.sampled_from(["classes", "probabilities"] * (width > 1) + names))
    y = rng.uniform(size=(rows, width))
    if name in ("classes", "probabilities"):
        smoothing = draw(st.sampled_from([0, 0.1]))
        y = rng.integers(width, size=rows) if name == "classes" else y / y.sum(1, keepdims=True)
        options = {"reduction": "none", "label_smoothing": smoothing}
        return (
            pympl.CrossEntropy(smoothing),
            y,
            lambda z, y: functional.cross_entropy(z, y, **options),
        )
    binary = functional.binary_cross_entropy_with_logits
    loss, each = {
        "mse": (pympl.MSE(), lambda z, y: (z - y) ** 2 / 2),
        "mae": (pympl.MAE(), lambda z, y: (z - y).abs()),
        "huber": (pympl.Huber(0.4), lambda z, y: functional.huber_loss(z, y, "none", 0.4)),
        "poisson": (pympl.Poisson(), lambda z, y: z.exp() - y * z),
        "binary": (
            pympl.BinaryCrossEntropy(3),
            lambda z, y: binary(z, y, reduction="none", pos_weight=torch.tensor(3.0)),
        ),
        "custom": (lambda z, y: (np.sin(z) * y, np.cos(z) * y), lambda z, y: z.sin() * y),
    }[name]
    return loss, y, lambda z, y: each(z, y).sum(1)


class Reference:
    """The network in PyTorch, in float64. It finds ties from the layers' identity alone."""

    def __init__(self, model):
        self.layers = model.layers
        self.parameters = {
            key: torch.tensor(value, dtype=torch.float64, requires_grad=True)
            for key, value in model.state_dict().items()
        }
        self.dense = {}
        self.nearest_kink = np.inf

    def __call__(self, x, masks=None, layers=None, prefix=""):
        for position, layer in enumerate(layers or self.layers):
            path = f"{prefix}{position}"
            own = {
                k[len(path) + 1 :]: v
                for k, v in self.parameters.items()
                if k.startswith(path + ".")
            }
            if isinstance(layer, pympl.Residual):
                x = x + self(x, masks, layer.layers, path + ".")
            elif isinstance(layer, pympl.Dropout):
                x = x * torch.tensor(masks[path] != 0) / (1 - layer.p or 1) if masks else x
            elif isinstance(layer, Transposed):
                x = x @ self.dense[id(layer.dense)]["weight"] + own["bias"]
            elif isinstance(layer, pympl.Dense):
                x = functional.linear(x, **self.dense.setdefault(id(layer), own))
            else:
                if layer.kind.endswith("elu"):
                    self.pass_kink(x)
                x = self.apply(layer, x, **own)
        return x

    def pass_kink(self, z):
        distances = np.abs(z.detach().numpy())
        self.nearest_kink = distances[distances > 0].min(initial=self.nearest_kink)

    @staticmethod
    def apply(layer, x, weight=None, bias=None, frequency=None, phase=None):
        match layer:
            case pympl.LayerNorm():
                return functional.layer_norm(x, [layer.n], weight, bias, layer.eps)
            case pympl.Scale():
                return x * weight
            case pympl.Standardize():
                mean, scale = torch.tensor(np.array([layer.mean, layer.scale]))
                return x * scale + mean if layer.inverted else (x - mean) / scale
            case pympl.PeriodicEmbedding():
                waves = torch.cos(2 * np.pi * (x[:, : layer.columns, None] * frequency + phase))
                weight = weight.reshape(layer.columns, layer.width, layer.waves)
                return torch.hstack([x, torch.einsum("mkj,kcj->mkc", waves, weight).flatten(1)])
            case pympl.PReLU():
                return functional.prelu(x, weight)
            case pympl.Identity():
                return x
        return getattr(functional, layer.kind)(x, *layer.constants())

    def penalty(self, l2):
        return l2 / 2 * sum(own["weight"].square().sum() for own in self.dense.values())


def dropout_masks(trainer, X, y, step):
    """The draws of that step, by layer. They are the one thing that the reference is told."""
    objective, nodes = trainer.objective, trainer.model._plan.nodes
    objective.learner.steps = step
    _, entries = objective.learner.trace(objective.bind(objective.read(X, y)), True)
    objective.learner.steps = 0
    return {node.path: entry[2] for node, entry in zip(nodes, entries[1:], strict=True)}


@pytest.fixture(autouse=True, scope="module")
def one_torch_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@settings(
    max_examples=150,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
@given(st.data())
def test_outputs_gradients_and_an_epoch_match_autograd(data):
    draw = data.draw
    rng = np.random.default_rng(draw(st.integers(0, 1000), label="seed"))
    n_inputs, rows = draw(WIDTHS, label="inputs"), draw(ROWS, label="rows")
    layers, width = draw_layers(draw, n_inputs)
    if not pympl.Sequential(layers, n_inputs=n_inputs).n_parameters:
        layers.append(pympl.Scale(width))
    dtype = draw(st.sampled_from(["float64", "float32"]), label="dtype")
    model = pympl.Sequential(layers, dtype, seed=0, n_inputs=n_inputs)
    start = {key: v + 0.05 * rng.normal(size=v.shape) for key, v in model.state_dict().items()}
    model.load_state_dict(start)

    cut = draw(st.just(0) | st.integers(0, width - 1), label="outputs of a second task")
    parts = {"a": slice(cut, width), "b": slice(0, cut)} if cut else {"a": slice(0, width)}
    drawn = {name: draw_loss(draw, rng, rows, at.stop - at.start) for name, at in parts.items()}
    tasks = pympl.MultiTask({name: (parts[name], drawn[name][0], 0.5) for name in parts})
    X = rng.normal(size=(rows, n_inputs)).astype(dtype)
    X *= rng.random(X.shape) < draw(st.sampled_from([1, 0.3, 0.03]), label="density")
    form = draw(st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_array]))
    weights = draw(st.sampled_from([None, 0.1 + rng.random(rows)]), label="weights")
    l2 = draw(st.sampled_from([0, 0.1]), label="l2")
    batch_size = max(draw(ROWS, label="batch size"), -(-rows // 4))
    threads = draw(st.sampled_from([1, 2, 3, 4, 7]), label="threads")

    def labels(batch):
        return {name: drawn[name][1][batch] for name in parts}

    def new_trainer(model, threads):
        optimizer = pympl.SGD(RATE, MOMENTUM)
        trainer = pympl.Trainer(
            model, tasks, optimizer, pympl.L2(l2), batch_size, False, 0, threads
        )
        trainer.objective.learner.exact_threads = True
        return trainer

    reference, trainer = Reference(model), new_trainer(model, threads)
    scaled = torch.tensor(np.ones(rows) if weights is None else weights / weights.mean())

    def objective(batch, masks=None):
        z, total = reference(torch.tensor(X[batch]).double(), masks), 0
        assume(z.abs().max() < 30)
        for name, y in labels(batch).items():
            loss, _, each_row = drawn[name]
            if loss == pympl.MAE():
                reference.pass_kink(z[:, parts[name]] - torch.tensor(y))
            total += 0.5 * (each_row(z[:, parts[name]], torch.tensor(y)) * scaled[batch]).mean()
        return z, total + reference.penalty(l2)

    def assert_close(actual, expected):
        # Rounding may put a value on the other side of a kink, where the slope is another.
        assume(reference.nearest_kink > 10 * np.finfo(dtype).eps)
        expected = expected.detach().numpy()
        tolerance = 1000 * np.finfo(dtype).eps * max(np.abs(expected).max(), 0.1)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)

    everything = slice(None)
    z, J = objective(everything)
    J.backward()
    assert_close(model(form(X)), z)
    prepared = trainer.objective.prepare(form(X), labels(everything), weights)
    our_J, gradients = trainer.objective.gradients(prepared, threads)
    assert_close(our_J, J)
    for key, parameter in reference.parameters.items():
        assert_close(gradients[key], parameter.grad)

    optimizer = torch.optim.SGD(reference.parameters.values(), RATE, MOMENTUM)
    for step, first in enumerate(range(0, rows, batch_size)):
        batch = slice(first, first + batch_size)
        optimizer.zero_grad()
        objective(batch, dropout_masks(trainer, X[batch], labels(batch), step))[1].backward()
        optimizer.step()
    serial = new_trainer(model[:], 1)
    for each in (trainer, serial):
        each.fit(form(X), labels(everything), 1, sample_weight=weights)
    state = trainer.state()
    np.testing.assert_equal(state, serial.state())
    for key, parameter in reference.parameters.items():
        assert_close(state["weights"][key], parameter)
        assert_close(state["moments"][key][0], optimizer.state[parameter]["momentum_buffer"])
