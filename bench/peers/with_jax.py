"""JAX: a whole epoch in one compiled `lax.scan`, with its buffers donated."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

import pympl

from ..workloads import HUBER_DELTA, Array, Workload, dense_layers

Layers: TypeAlias = list[dict[str, jax.Array]]
State: TypeAlias = tuple[Layers, tuple[Layers, ...], jax.Array]  # Parameters, moments, steps.

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8
_ACTIVATIONS: dict[str, Callable[[jax.Array, Any], jax.Array]] = {
    "relu": lambda z, _: jax.nn.relu(z),
    "leaky_relu": lambda z, _: jax.nn.leaky_relu(z),
    "prelu": jax.nn.leaky_relu,
    "elu": lambda z, _: jax.nn.elu(z),
    "selu": lambda z, _: jax.nn.selu(z),
    "mish": lambda z, _: jax.nn.mish(z),
    "tanh": lambda z, _: jnp.tanh(z),
    "sigmoid": lambda z, _: jax.nn.sigmoid(z),
    "identity": lambda z, _: z,
}


def _huber(z: jax.Array, y: jax.Array) -> jax.Array:
    error = jnp.abs(z - y)
    return jnp.where(error < HUBER_DELTA, error**2 / 2, HUBER_DELTA * (error - HUBER_DELTA / 2))


_LOSSES: dict[str, Callable[[jax.Array, jax.Array], jax.Array]] = {
    "cross_entropy": lambda z, y: -jnp.take_along_axis(jax.nn.log_softmax(z), y[:, None], axis=1),
    "binary_cross_entropy": lambda z, y: jax.nn.softplus(z) - y * z,
    "mse": lambda z, y: (z - y) ** 2 / 2,
    "mae": lambda z, y: jnp.abs(z - y),
    "huber": _huber,
    "poisson": lambda z, y: jnp.exp(z) - y * z,
}


def supports(workload: Workload) -> bool:
    """Every workload."""
    return True


def _configure(workload: Workload, threads: int) -> None:
    os.environ["PJRT_NPROC"] = str(threads)  # XLA sizes its pool from this on first use.
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # It costs 25 µs a call.
    jax.config.update("jax_threefry_partitionable", False)  # Its fastest random bits on a CPU.
    jax.config.update("jax_enable_x64", workload.dtype == "float64")


def _forward(
    workload: Workload, layers: Layers, h: jax.Array, key: jax.Array | None = None
) -> jax.Array:
    operand = workload.precision or workload.dtype
    for depth, layer in enumerate(layers, start=1):
        h, weight = h.astype(operand), layer["weight"].astype(operand)
        h = jnp.dot(h, weight, preferred_element_type=workload.dtype) + layer["bias"]
        if depth < len(layers):
            h = _ACTIVATIONS[workload.activation](h, layer.get("slope"))
            if key is not None:
                keep = 1 - workload.dropout
                mask = jax.random.bernoulli(jax.random.fold_in(key, depth), keep, h.shape)
                h = jnp.where(mask, h / keep, 0)
    return h


def _update(workload: Workload, state: State, gradients: Layers) -> State:
    layers, moments, steps = state
    steps += 1
    if workload.optimizer == "sgd":
        return jax.tree.map(lambda w, g: w - workload.lr * g, layers, gradients), moments, steps
    first = jax.tree.map(lambda m, g: _BETA1 * m + (1 - _BETA1) * g, moments[0], gradients)
    second = jax.tree.map(lambda v, g: _BETA2 * v + (1 - _BETA2) * g * g, moments[1], gradients)
    t = steps.astype(workload.dtype)
    rate, unbias = workload.lr / (1 - _BETA1**t), 1 / (1 - _BETA2**t)
    layers = jax.tree.map(
        lambda w, m, v: w - rate * m / (jnp.sqrt(v * unbias) + _EPSILON), layers, first, second
    )
    return layers, (first, second), steps


def _epoch(
    workload: Workload, state: State, X: jax.Array, y: jax.Array, batches: jax.Array
) -> tuple[State, jax.Array]:
    def loss(layers: Layers, rows: jax.Array, steps: jax.Array) -> jax.Array:
        key = jax.random.fold_in(jax.random.key(0), steps) if workload.dropout else None
        z = _forward(workload, layers, X[rows], key)
        return _LOSSES[workload.loss](z, y[rows]).sum() / workload.batch

    def step(state: State, rows: jax.Array) -> tuple[State, jax.Array]:
        value, gradients = jax.value_and_grad(loss)(state[0], rows, state[2])
        return _update(workload, state, gradients), value

    state, losses = jax.lax.scan(step, state, batches)
    return state, losses.mean()


class Training:
    """The data live on the device, and the epoch is compiled ahead of the timing."""

    loss: float

    def __init__(self, workload: Workload, X: Array, y: Array, threads: int) -> None:
        _configure(workload, threads)
        layers = jax.tree.map(jnp.array, dense_layers(workload.model()))
        n_moments = 2 if workload.optimizer == "adam" else 0
        moments = tuple(jax.tree.map(jnp.zeros_like, layers) for _ in range(n_moments))
        self._state = layers, moments, jnp.zeros((), jnp.int32)
        self._data = jax.block_until_ready(jax.device_put((X, y)))
        self._rng = np.random.default_rng(0)
        self._batches = np.arange(len(X), dtype=np.int32).reshape(-1, workload.batch)
        epoch = jax.jit(partial(_epoch, workload), donate_argnums=0)
        self._epoch = epoch.lower(self._state, *self._data, self._batches).compile()

    def epoch(self) -> None:
        """Shuffle the rows (in NumPy, since JAX shuffles by sorting) and train on each once."""
        self._rng.shuffle(self._batches.reshape(-1))
        self._state, loss = self._epoch(self._state, *self._data, self._batches)
        self.loss = float(loss)


def predictor(
    workload: Workload, model: pympl.Sequential, X: Array, threads: int
) -> Callable[[], Array]:
    """A compiled forward pass, with the weights and `X` already on the device."""
    _configure(workload, threads)
    layers, inputs = jax.device_put((dense_layers(model), X))
    if X.ndim == 1:  # Weights as constants make the call cheaper, but large products slower.
        forward: Callable[[jax.Array], Any] = jax.jit(partial(_forward, workload, layers))
    else:
        forward = partial(jax.jit(partial(_forward, workload)), layers)
    return lambda: np.asarray(forward(inputs))
