"""Outputs, several-step trajectories and schedules against PyTorch."""

import numpy as np
import pytest
import torch
from torch import nn, optim

import pympl

OPTIMIZERS = {
    "sgd": (pympl.SGD(0.1), lambda p: optim.SGD(p, 0.1)),
    "momentum": (pympl.SGD(0.05, 0.9), lambda p: optim.SGD(p, 0.05, 0.9)),
    "nesterov": (pympl.SGD(0.05, 0.9, True), lambda p: optim.SGD(p, 0.05, 0.9, nesterov=True)),
    "adam": (pympl.Adam(0.01, (0.8, 0.9), 1e-3), lambda p: optim.Adam(p, 0.01, (0.8, 0.9), 1e-3)),
    "adamw": (
        pympl.AdamW(0.01, weight_decay=0.5),
        lambda p: optim.AdamW(p, 0.01, weight_decay=0.5),
    ),
}


@pytest.fixture
def pair(torch_twin):
    def make(dtype="float64"):
        ours = [pympl.Dense(5, 9), pympl.PReLU(), pympl.LayerNorm(9), pympl.Dense(9, 6)]
        model = pympl.Sequential([*ours, pympl.Tanh(), pympl.Dense(6, 3)], dtype, seed=0)
        theirs = [nn.Linear(5, 9), nn.PReLU(9), nn.LayerNorm(9), nn.Linear(9, 6)]
        return model, torch_twin(model, [*theirs, nn.Tanh(), nn.Linear(6, 3)])

    return make


def train_twin(twin, optimizer, blobs, l2=0.0, clip_norm=None, after_step=lambda: None):
    """Two epochs in batches of 32, 32 and 26; returns each epoch's mean loss."""
    X, y = torch.tensor(blobs[0]).double(), torch.tensor(blobs[1])
    losses = [0.0, 0.0]
    for epoch in range(2):
        for inputs, labels in zip(X.split(32), y.split(32), strict=True):
            twin.zero_grad()
            loss = nn.functional.cross_entropy(twin(inputs), labels)
            squares = sum(m.weight.square().sum() for m in twin if isinstance(m, nn.Linear))
            (loss + l2 / 2 * squares).backward()
            if clip_norm:
                nn.utils.clip_grad_norm_(twin.parameters(), clip_norm)
            optimizer.step()
            after_step()
            losses[epoch] += loss.item() * len(labels) / len(y)
    return losses


def fit(model, optimizer, blobs, **options):
    options |= {"batch_size": 32, "shuffle": False}
    return pympl.Trainer(model, pympl.CrossEntropy(), optimizer, **options).fit(*blobs, 2)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 2e-5)])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_trajectories(name, dtype, tolerance, pair, blobs, assert_same_weights):
    (model, twin), (ours, theirs) = pair(dtype), OPTIMIZERS[name]
    history = fit(model, ours, blobs, regularizer=pympl.L2(0.05))
    losses = train_twin(twin, theirs(twin.parameters()), blobs, l2=0.05)
    assert_same_weights(model, twin, tolerance)
    np.testing.assert_allclose(history["loss"], losses, tolerance)


@pytest.mark.parametrize("name", ["momentum", "adam"])
def test_clipping(name, pair, blobs, assert_same_weights):
    (model, twin), (ours, theirs) = pair(), OPTIMIZERS[name]
    fit(model, ours, blobs, clip_norm=0.5)
    train_twin(twin, theirs(twin.parameters()), blobs, clip_norm=0.5)
    assert_same_weights(model, twin, 1e-6)  # PyTorch adds 1e-6 to the norm.


def test_frozen_layers_and_multipliers(torch_twin, blobs, assert_same_weights):
    layers = [pympl.Dense(5, 4), pympl.Dense(4, 4, rate_scale=3, decay_scale=0.5)]
    model = pympl.Sequential([*layers, pympl.Dense(4, 3)], "float64", seed=0)
    twin = torch_twin(model, [nn.Linear(5, 4), nn.Linear(4, 4), nn.Linear(4, 3)])
    groups = [
        {"params": twin[1].parameters(), "lr": 0.03, "weight_decay": 0.2},
        {"params": twin[2].parameters()},
    ]
    fit(model, pympl.AdamW(0.01, weight_decay=0.4), blobs, frozen=[0])
    train_twin(twin, optim.AdamW(groups, 0.01, weight_decay=0.4), blobs)
    assert_same_weights(model, twin, 1e-11)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (pympl.Cosine(0.1), lambda o: optim.lr_scheduler.CosineAnnealingLR(o, 6)),
        (
            pympl.Cosine(0.1, final_lr=0.02, epochs=5),
            lambda o: optim.lr_scheduler.CosineAnnealingLR(o, 15, 0.02),
        ),
        (
            pympl.OneCycle(0.1, steps=10),
            lambda o: optim.lr_scheduler.OneCycleLR(o, 0.1, 10, cycle_momentum=False),
        ),
        (pympl.StepDecay(0.1, 1, 0.5), lambda o: optim.lr_scheduler.StepLR(o, 3, 0.5)),
        (pympl.StepDecay(0.1, 2, 0.5, "step"), lambda o: optim.lr_scheduler.StepLR(o, 2, 0.5)),
        (
            pympl.ExponentialDecay(0.1, 0.8, "step"),
            lambda o: optim.lr_scheduler.ExponentialLR(o, 0.8),
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_schedules(ours, theirs, pair, blobs, assert_same_weights):
    model, twin = pair()
    optimizer = optim.SGD(twin.parameters(), 0.1)
    fit(model, pympl.SGD(ours), blobs)
    train_twin(twin, optimizer, blobs, after_step=theirs(optimizer).step)
    assert_same_weights(model, twin, 1e-11)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("identity", nn.Identity()),
        ("relu", nn.ReLU()),
        ("sigmoid", nn.Sigmoid()),
        ("tanh", nn.Tanh()),
        ("leaky_relu", nn.LeakyReLU()),
        ("prelu", nn.LeakyReLU(0.25)),
        ("elu", nn.ELU()),
        ("selu", nn.SELU()),
        ("mish", nn.Mish()),
    ],
)
def test_functional_activations(name, reference):
    z = torch.linspace(-30, 30, 240, dtype=torch.float64, requires_grad=True)
    values = reference(z)
    values.sum().backward()
    grid = z.detach().numpy().reshape(4, 6, 10)
    for suffix, expected in (("", values.detach()), ("_derivative", z.grad)):
        result = getattr(pympl.functional, name + suffix)(grid)
        np.testing.assert_allclose(result, expected.numpy().reshape(grid.shape), 1e-12, 1e-14)
