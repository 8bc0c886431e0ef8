"""Uses pympl and its engine with a few arguments spoiled. Any exception is fine; a crash is not.

Usage: python fuzz.py api|engine FIRST_SEED COUNT. Each seed is printed before it is tried.
"""

import contextlib
import copy
import pickle
import random
import resource
import signal
import sys
import warnings

import numpy as np
from scipy import sparse

import pympl
from pympl import _core

NUMBERS = [0, 1, -1, 2, 3, 17, 2**31 - 1, 2**31, 2**32 + 1, 2**62, 2**63 - 1, -(2**63), 2**64]
NUMBERS += [0.0, -0.5, 0.999999, 1.5, 1e-300, 1e-40, 1e30, 1e300, np.nan, np.inf, -np.inf]
ANYTHING = [None, True, "", "relu", "\0\ud800", b"x", 1j, [], [[]], [None], {}, (), object(), len]
ANYTHING += [slice(None), np.float16(2), np.zeros(()), np.zeros((0, 0)), np.ones((2, 2, 2))]
DTYPES = [*"?bBhHiIlLefdgFO", ">f4", ">i8", "U3", "V4", "M8[s]", [("a", "f4")]]


class Spoiler:
    """Hands most values on as they are, and counts the calls that work and that raise."""

    def __init__(self):
        self.worked = self.raised = 0

    def seed(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.rate = self.random.choice([0.005, 0.02, 0.05])

    def pick(self, *options):
        return self.random.choice(options)

    def make(self, function, *arguments, **options):
        arguments = [self.maybe(value) for value in arguments]
        return function(*arguments, **{key: self.maybe(value) for key, value in options.items()})

    def attempt(self, function, *arguments, **options):
        self.raised += 1
        with contextlib.suppress(Exception):
            self.make(function, *arguments, **options)
            self.worked, self.raised = self.worked + 1, self.raised - 1

    def maybe(self, value):
        return self.spoiled(value) if self.random.random() < self.rate else value

    def spoiled(self, value):
        if self.random.random() < 0.1:
            return self.pick(*ANYTHING)
        if isinstance(value, np.ndarray) and value.size:
            return self.spoiled_array(value)
        if isinstance(value, list | tuple) and value:
            items, at = list(value), self.random.randrange(len(value))
            changed = [self.spoiled(items[at])]
            items[at : at + 1] = self.pick([], [items[at]] * 2, changed, changed, changed)
            return type(value)(items)
        if isinstance(value, dict) and value:
            key = self.pick(*value)
            return value | {key: self.spoiled(value[key])}
        if sparse.issparse(value):
            value, name = value.copy(), self.pick("data", "indices", "indptr")
            setattr(value, name, self.spoiled(getattr(value, name)))
            return value
        if isinstance(value, int) and self.random.random() < 0.4:
            return value + self.pick(-1, 1)
        return self.pick(*NUMBERS)

    def spoiled_array(self, array):
        def with_one_value_changed():
            changed = array.copy()
            changed.flat[self.random.randrange(array.size)] = self.pick(*NUMBERS)
            return changed

        def unaligned():
            moved = np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1)
            return moved.reshape(array.shape)

        return self.pick(
            with_one_value_changed,
            with_one_value_changed,
            unaligned,
            lambda: array[self.pick(slice(0), slice(1), slice(1, None), slice(None, None, -1), 0)],
            lambda: array[..., self.pick(slice(0), slice(1), slice(None, None, -2), None)],
            lambda: array.T,
            lambda: array.astype(self.pick(*DTYPES)),
            lambda: np.broadcast_to(
                array[:1], (self.pick(3, 1000, 2 ** (25 * array.ndim)), *array.shape[1:])
            ),
            lambda: np.empty((2**20, 0)),
            lambda: np.ma.masked_greater(array, 0),
        )()

    def matrix(self, rows, columns):
        values = self.rng.normal(size=(rows, columns)) * (self.rng.random((rows, columns)) < 0.6)
        return values.astype(self.pick("f4", "f8", "f2", "i1"), order=self.pick("C", "F"))

    def width(self):
        return self.pick(1, 2, 3, 4, 9, 17, 70, 130)

    def custom_loss(self, z, *_):
        return self.maybe((self.maybe((z**2).sum(axis=1)), self.maybe(2 * z)))


def use_the_api(s):
    make, pick, attempt = s.make, s.pick, s.attempt
    n, hidden, n_out, rows = s.width(), s.width(), pick(2, 3, 11), pick(1, 2, 9, 70, 300)
    X, classes, values = s.matrix(rows, n), np.arange(rows) % n_out, s.matrix(rows, n_out)
    tied = make(pympl.Dense, hidden, pick(hidden, 5), bias=pick(True, False))
    first = pick(
        lambda: [],
        lambda: [make(pympl.Standardize.from_data, X), make(pympl.Scale, n)],
        lambda: [make(pympl.Embedding, n, [3], 1)],
        lambda: [make(pympl.PeriodicEmbedding, n, 1, 2, 3, 0.3), pympl.Dense(n + 2, n)],
    )()
    middle = pick(
        lambda: [make(pick(pympl.ELU, pympl.PReLU, pympl.Dropout, pympl.LeakyReLU), 0.5)],
        lambda: [make(pympl.Residual, [make(pympl.LayerNorm, hidden, 1e-5), pympl.Mish()])],
        lambda: [tied, pympl.ReLU(), tied.T],
    )()
    layers = [*first, make(pympl.Dense, n, hidden), *middle, make(pympl.Dense, hidden, n_out)]
    model = make(pympl.Sequential, layers, pick("float32", "float64"), 0)
    tasks = {"a": (slice(1), pympl.Poisson(), 0.5), "b": (slice(1, None), pympl.MAE())}
    loss, y = pick(
        lambda: (make(pympl.CrossEntropy, 0.1, pick(None, "balanced", [1] * n_out)), classes),
        lambda: (make(pympl.BinaryCrossEntropy, [2] * n_out), values > 0),
        lambda: (make(pympl.Huber, 1.0), values),
        lambda: (make(pympl.MultiTask, tasks), {"a": classes, "b": values[:, 1:]}),
        lambda: (s.custom_loss, values),
    )()
    rate = pick(lambda: 0.01, lambda: make(pympl.Cosine, 0.01, steps=9))()
    penalty = make(pick(pympl.L1, pympl.L2, pympl.GroupLasso, pympl.MaxNorm), 0.1)
    augment = pick(
        lambda: None,
        lambda: make(pick(pympl.GaussianNoise, pympl.Mixup), 0.2),
        lambda: make(pympl.RandomShift, (1, n), n // 2),
        lambda: lambda X, y, rng: s.maybe((s.maybe(X), s.maybe(y))),
    )()
    optimizer = pick(lambda: make(pympl.SGD, rate, 0.9), lambda: make(pympl.AdamW, rate))()
    trainer = make(
        pympl.Trainer,
        *(model, loss, optimizer, pick(None, penalty), pick(1, 7, 64)),
        threads=pick(None, 3),
        precision=pick(None, None, "bfloat16") if model.dtype == "float32" else None,
        clip_norm=pick(None, 1.0),
        frozen=pick([], [-1]),
        augment=augment,
    )
    trainer.objective.learner.exact_threads = trainer.threads == 3
    X, weight = pick(X, sparse.csr_array(X.astype("f4")), sparse.csc_array(X > 0)), np.ones(rows)

    def meddle(trainer, logs):
        attempt(trainer.step, X, y)
        attempt(model.load_state_dict, model.state_dict())
        attempt(setattr, trainer, pick("lr", "batch_size", "threads"), 2)

    callbacks = [make(pympl.Prune, 0.9, pick("weight", "unit")), pympl.EarlyStopping(1), meddle]
    s.rate = 0.15
    calls = [
        (trainer.fit, X, y, 2, pick(None, 0.3, (X, y)), weight, s.random.sample(callbacks, 2)),
        (trainer.fit, X, y, 1),
        (trainer.step, X, y, weight),
        (lambda X, rows: trainer.predict(X, rows=rows), X, np.arange(rows)[::-1]),
        (trainer.evaluate, X, y, weight),
        (trainer.load_state, trainer.state()),
        (model, X, 2),
        (model.gradients, X, y, loss, penalty),
        (model.trace, X, y, loss),
        (model.jacobian, X[:2]),
        (model.__getitem__, slice(1, 3)),
        (pympl.Sequential.from_architecture, model.architecture(), model.state_dict()),
        (pick(copy.copy, copy.deepcopy, pickle.dumps), pick(model, trainer)),
        (pick(pympl.functional.softmax, pympl.functional.elu_derivative), values),
        (pympl.functional.dropout, values, 0.5, 0),
    ]
    for call in s.random.sample(calls, 10):
        attempt(*call)


def engine_layers(s, width):
    """The arguments of a sound `Network` on `width` inputs, and its output width."""
    layers, tensors = [], []

    def add(kind, shapes=(), constants=(), shared=()):
        numbers = range(len(tensors), len(tensors) + len(shapes))
        layers.append((kind, width, [*shared, *numbers], list(constants)))
        tensors.extend(shapes)

    for _ in range(s.pick(0, 1, 2, 3, 5)):
        n_in, kind = width, s.pick(*["dense"] * 3, "mirror", "block", "rows", "each", "embed")
        if kind in ("dense", "mirror"):
            width = s.width()
            add("dense", [(width, n_in), (1, width)][: s.pick(1, 2)])
            if kind == "mirror":
                width = n_in
                add("dense_transposed", shared=layers[-1][2][:1])
        elif kind == "block":
            add("residual_begin")
            add("dense", [(width, width)])
            add("residual_end")
        elif kind == "rows":
            kind, n = s.pick(("prelu", 1), ("scale", 1), ("layer_norm", 2), ("standardize", 2))
            # The engine's contract lets dense layers alone share; others must not crash either.
            shared = [s.random.randrange(len(tensors))] if tensors and s.pick(0, 0, 1) else []
            add(kind, [(1, width)] * (n - len(shared)), [1e-5], shared)
        elif kind == "each":
            add(s.pick("dropout", *_core.activation_names()), constants=[0.5])
        elif s.pick(0, 1):
            width += 2
            add("embedding", [(5, 3)], [3, 5])
        else:
            width += 2
            add("periodic", [(1, 4), (1, 4), (2, 4)], [1, 2, 4])
    return layers, tensors, width


def use_the_engine(s):
    make, pick, attempt = s.make, s.pick, s.attempt
    n, rows = s.width(), pick(1, 2, 9, 70, 300, 1100)
    layers, tensors, n_out = engine_layers(s, n)
    network = make(_core.Network, n, layers, tensors, pick("float32", "float64"))
    density = pick(1, 1, 0.1, 0.01)
    for number, shape in enumerate(tensors):
        network.tensor(number)[...] = s.matrix(*shape) / 4 * (s.rng.random(shape) < density)
        if density < 1:
            attempt(network.set_pruned, number, True)
    kinds = ["mse", "mae", "huber", "poisson", "cross_entropy", "binary_cross_entropy", "custom"]
    heads, targets, weights = [], [], []
    for width in [1, n_out - 1] if n_out > 1 and pick(0, 1) else [n_out]:
        kind = pick(*kinds, "perceptron", "linear")
        options = {"function": s.custom_loss} if kind == "custom" else {"smoothing": 0.1}
        heads.append(make(_core.Head, kind, width, pos_weight=pick([], [2.0] * width), **options))
        targets.append(np.eye(width)[np.arange(rows) % width])
        if kind in ("cross_entropy", "custom"):
            targets[-1] = pick(targets[-1], np.arange(rows) % width)
        weights.append(pick(None, np.ones(rows), np.ones((rows, width))))
    flags = {name: pick(True, False) for name in ("per_batch_weight", "nesterov", "raw_epsilon")}
    rule = make(
        _core.Rule, pick("sgd", "adam"), momentum=pick(0, 0.9), clip_norm=pick(0, 1), **flags
    )
    names = ["frozen", "l1", "l2", "group_lasso", "max_norm", "rate_scale"]
    settings = [_core.TensorSettings(**{pick(*names): s.maybe(pick(0, 1))}) for _ in tensors]
    moves = [("noise", [0.1]), ("mixup", [0.4]), ("shift", [1, n, 1, 2]), ("flip", [n, 1, 1, 1, 1])]
    options = {
        "bfloat16": pick(True, False),
        "augmentations": s.random.sample(moves, pick(0, 0, 2)),
    }
    learner = make(_core.Learner, network, heads, rule, settings, **options)
    X, threads = s.matrix(rows, n), pick(1, 2, 5)
    if pick(0, 0, 1):
        matrix = sparse.csr_array(X.astype("f4") * pick(0, 1, 1))
        X = make(_core.Csr, matrix.data, matrix.indices, matrix.indptr, n)
    data = make(learner.data, X, targets, weights, "", 0)

    def on_threads(method):
        def call(*arguments):
            limit = s.maybe(threads)
            learner.exact_threads = limit is threads
            return method(*arguments, limit)

        return call

    s.rate = 0.15
    order, index = s.rng.integers(rows, size=pick(1, rows)), pick(0, len(tensors) // 2)
    reports = np.zeros((2, 2 + 2 * len(heads)))
    calls = [
        (
            on_threads(learner.train),
            data,
            order,
            pick(3, 64, 2000),
            True,
            np.full(1, 0.01),
            reports,
        ),
        (on_threads(learner.train), data, None, pick(7, 200), False, np.full(1, 0.01), reports),
        (on_threads(learner.step), data, 0.01),
        (on_threads(learner.evaluate), data, order, True),
        (on_threads(learner.gradients), data, pick(True, False)),
        (learner.trace, data, True),
        (network.predict, X, pick(None, order), 0),
        (network.set_pruned, index, True),
        (lambda value: network.tensor(index).fill(value), 0.1),
        (pick(network.tensor, learner.gradient, learner.moments), index),
        (setattr, learner, pick("steps", "epochs", "seed"), 2**60 - 1),
        (_core.activate, "elu", targets[0], 1.0),
        (_core.softmax, targets[0]),
        (_core.dropout, targets[0], 0.5, 0),
        (_core.epoch_order, rows, 0, 0),
    ]
    for call in s.random.sample(calls, 10):
        attempt(*call)


def give_up(*_):
    raise TimeoutError


def main(target, first_seed, count):
    warnings.simplefilter("ignore")
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    # A spoiled count can ask for years of work. It must be open to signals, as to Ctrl-C.
    signal.signal(signal.SIGPROF, give_up)
    spoiler = Spoiler()
    for seed in range(first_seed, first_seed + count):
        print(seed, flush=True)
        spoiler.seed(seed)
        with contextlib.suppress(Exception):
            try:
                signal.setitimer(signal.ITIMER_PROF, 0.1, 0.1)
                {"api": use_the_api, "engine": use_the_engine}[target](spoiler)
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(spoiler.worked, spoiler.raised)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
