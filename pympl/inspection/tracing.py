"""Every value of one forward and backward pass, grouped as textbooks group them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from pympl import _checks
from pympl._dataset import Dataset
from pympl._objective import Objective
from pympl._plan import Node
from pympl._types import Array, Input
from pympl.activations import Activation
from pympl.layers import Dense, Dropout, Layer, Residual, Transposed
from pympl.losses import LossLike
from pympl.model import Sequential
from pympl.regularizers import Regularizer


@dataclass(eq=False, repr=False)
class LayerTrace:
    """A layer with the activation and the dropout that follow it. Arrays have a row for each row.

    Attributes
    ----------
    position : str
        As in the keys of `state_dict`.
    layer, activation : Layer or None
        What computes z, and what computes h. A `Residual` comes after its own layers, and its z
        is the sum.
    z, h : ndarray
        Before and after the activation.
    mask : ndarray or None
        Dropout's factors, 0 or 1 / (1 − p).
    output : ndarray
        What the next layer gets: h, times `mask`.
    dz, dh, doutput : ndarray
        The derivatives of J by those.
    dW, db : ndarray or None
        The derivatives by the layer's weight and bias, with the penalty's. For a tied tensor
        they are summed over its uses.
    """

    position: str
    z: Array
    dz: Array
    layer: Layer | None = None
    activation: Layer | None = None
    mask: Array | None = None
    dW: Array | None = None
    db: Array | None = None
    h: Array = field(init=False)
    dh: Array = field(init=False)
    output: Array = field(init=False)
    doutput: Array = field(init=False)
    tied: bool = False

    @property
    def is_dense(self) -> bool:
        """Whether z = W x + b."""
        return isinstance(self.layer, Dense | Transposed)

    def __repr__(self) -> str:
        first = "the sum of a Residual" if isinstance(self.layer, Residual) else self.layer
        parts = [first, self.activation, None if self.mask is None else "dropout"]
        return f"Layer {self.position}: {', '.join(str(part) for part in parts if part) or 'input'}"


@dataclass(eq=False, repr=False)
class Trace:
    """One forward and backward pass. `print` lays it out in the order of the computation.

    Attributes
    ----------
    x, dx : ndarray of shape (m, n_inputs)
        The input, and the derivative of J by it.
    layers : list of LayerTrace
    loss, penalty, J : float
    gradients : dict of str to ndarray
        Of every parameter, keyed like `state_dict`.
    """

    x: Array
    dx: Array
    layers: list[LayerTrace]
    loss: float
    penalty: float
    gradients: dict[str, Array]

    @property
    def J(self) -> float:
        """The objective: loss + penalty."""
        return self.loss + self.penalty

    def __repr__(self) -> str:
        lines = ["Forward, with x for what each layer gets", _line("x", self.x)]
        for step in self.layers:
            lines += [f"  {step!r}", *_forward(step)]
        mean = f"; the loss is a mean, so the derivatives hold 1 / {len(self.x)}"
        lines += [
            "",
            f"J = loss + penalty = {self.loss:.6g} + {self.penalty:.6g} = {self.J:.6g}",
            "",
            "Backward" + mean * (len(self.x) > 1),
        ]
        # A Residual adds a second path, which the short rule leaves out.
        one_path = not any(isinstance(step.layer, Residual) for step in self.layers)
        source = ", from the loss"
        for step in reversed(self.layers):
            lines += [f"  {step!r}", *_backward(step, source, self.penalty > 0)]
            source = f" = (∂J/∂z) W of layer {step.position}" * (step.is_dense and one_path)
        return "\n".join([*lines, "  Input", _line(f"∂J/∂x{source}", self.dx)])


def trace(
    model: Sequential,
    X: Input,
    y: Input,
    loss: LossLike,
    regularizer: Regularizer | None = None,
    *,
    sample_weight: Input = None,
    dropout: bool = True,
    seed: int = 0,
) -> Trace:
    """Run one forward and backward pass on the engine, and keep every value.

    The model does not change. Memory grows with the rows, so give it a few.

    Parameters
    ----------
    model, X, y, loss, regularizer, sample_weight
        As in `Sequential.gradients`.
    dropout : bool, default True
        Whether `Dropout` layers act, as they do in training.
    seed : int, default 0
        Fixes their masks.
    """
    objective = Objective(model, loss, regularizer, seed=_checks.seed(seed))
    return trace_prepared(objective, objective.prepare(X, y, sample_weight), dropout)


def trace_prepared(objective: Objective, data: Dataset, dropout: bool = False) -> Trace:
    """`trace` on all the rows of the arrays of `data`."""
    plan, learner = objective.model._plan, objective.learner
    report, entries = learner.trace(objective.bind(data), bool(dropout))
    stored = {
        slot.number: learner.gradient(slot.number).copy() for slot in plan.parameters.values()
    }
    uses = Counter(slot.number for slot in plan.uses())
    layers = []
    for first, nodes in _groups(plan.nodes):
        step = LayerTrace(nodes[0].path, *entries[first][:2])
        step.h, step.dh = step.z, step.dz
        for node, (value, slope, mask) in zip(nodes, entries[first + 1 :], strict=False):
            if isinstance(node.layer, Dropout):
                step.mask = mask if dropout else None
            elif isinstance(node.layer, Activation):
                step.activation, step.h, step.dh = node.layer, value, slope
            else:
                step.layer, step.z, step.dz, step.h, step.dh = (
                    node.layer,
                    value,
                    slope,
                    value,
                    slope,
                )
                own = {
                    s.tensor.name: s.shaped(stored[s.number])
                    for s in node.slots
                    if s.tensor.trained
                }
                step.dW, step.db = own.get("weight"), own.get("bias")
                step.tied = any(uses[slot.number] > 1 for slot in node.slots)
            step.output, step.doutput = value, slope
        layers.append(step)
    gradients = {key: slot.shaped(stored[slot.number]) for key, slot in plan.parameters.items()}
    return Trace(*entries[0][:2], layers, float(report[0]), float(report[1]), gradients)


def _groups(nodes: Sequence[Node]) -> Iterator[tuple[int, Sequence[Node]]]:
    """Runs of a layer, an activation and a dropout, each optional, with the index of the first."""

    def stage(node: Node) -> int:
        if node.kind == "residual_begin":
            return 3
        return 2 if isinstance(node.layer, Dropout) else int(isinstance(node.layer, Activation))

    start = 0
    while start < len(nodes):
        end = start + 1
        while end < len(nodes) and stage(nodes[end - 1]) < stage(nodes[end]) < 3:
            end += 1
        if stage(nodes[start]) < 3:
            yield start, nodes[start:end]
        start = end


def _forward(step: LayerTrace) -> Iterator[str]:
    affine = "z = W x + b" if step.db is not None else "z = W x"
    yield _line(affine if step.is_dense else "z", step.z)
    if step.activation is not None:
        yield _line(f"h = {step.activation.kind}(z)", step.h)
    if step.mask is not None:
        yield _line("mask", step.mask)
        yield _line(f"out = {'z' if step.activation is None else 'h'} ⊙ mask", step.output)


def _backward(step: LayerTrace, rule: str, penalized: bool) -> Iterator[str]:
    """`rule` says where the derivative by the layer's output comes from."""
    if step.mask is not None:
        yield _line(f"∂J/∂out{rule}", step.doutput)
        rule = " = ∂J/∂out ⊙ mask"
    if step.activation is not None:
        yield _line(f"∂J/∂h{rule}", step.dh)
        rule = f" = ∂J/∂h ⊙ {step.activation.kind}′(z)"
    yield _line(f"∂J/∂z{rule}", step.dz)
    rules = ["", ""]
    if step.tied:
        rules = [", summed over its uses"] * 2
    elif step.is_dense:
        rules = [" = (∂J/∂z)ᵀ x" + " + penalty′" * penalized, " = Σ ∂J/∂z over rows"]
    for name, rule, values in zip("Wb", rules, (step.dW, step.db), strict=True):
        if values is not None:
            yield _line(f"∂J/∂{name}{rule}", values)


def _line(name: str, values: Array) -> str:
    start = f"    {name:<33} "
    text = np.array2string(
        values + 0.0,  # Without negative zeros.
        max_line_width=140,
        prefix=start,
        threshold=64,
        formatter={"float_kind": "{:9.4g}".format},
    )
    return start + text
