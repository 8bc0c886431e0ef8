"""The solver `lbfgs`: SciPy's optimizer over the engine's gradients."""

from __future__ import annotations

import warnings
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import Bounds, minimize
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

from pympl._dataset import Dataset
from pympl._stepper import DivergenceError
from pympl._types import Array
from pympl.estimators._conventions import ReportedLoss
from pympl.trainer import Trainer

if TYPE_CHECKING:
    from pympl.estimators._base import BaseMLP


class _Problem:
    """The objective as a function of one vector: the weights, then the other parameters.

    L1 is not smooth, so under it each weight is p − q with p, q ≥ 0, and the q come last. The
    penalty is then linear, and the bounds give exact zeros.
    """

    def __init__(self, trainer: Trainer, data: Dataset, l1: float) -> None:
        model, objective = trainer.model, trainer.objective
        self._learner, self._threads = objective.learner, trainer._threads
        self._data, self._loss = objective.bind(data, self._threads), ReportedLoss(trainer, data)
        slots = sorted(model._plan.parameters.values(), key=lambda s: not s.tensor.penalized)
        self._values = [model._network.tensor(slot.number).T for slot in slots]
        self._gradients = [self._learner.gradient(slot.number).T for slot in slots]
        sizes = [view.size for view in self._values]
        self._ends = np.cumsum(sizes).tolist()
        self._l1 = l1 / (len(data) if data.weights[0] is None else data.weights[0].sum())
        self._n_split = sum(
            n for n, s in zip(sizes, slots, strict=True) if l1 and s.tensor.penalized
        )
        self.loss = 0.0
        """The engine's loss, without penalties, at the latest point."""

    def start(self) -> tuple[Array, Bounds | None]:
        """The model's present point, and the bounds."""
        point, n = _flat(self._values), self._n_split
        if not n:
            return point, None
        point = np.concatenate([point, -point[:n]])
        lower = np.zeros(len(point))
        lower[n:-n] = -np.inf
        return np.maximum(point, lower), Bounds(lower, np.inf)

    def move_to(self, point: Array) -> None:
        """Set the model's parameters."""
        if n := self._n_split:
            point = np.concatenate([point[:n] - point[-n:], point[n:-n]])
        for view, end in zip(self._values, self._ends, strict=True):
            view[...] = point[end - view.size : end].reshape(view.shape)

    def __call__(self, point: Array) -> tuple[float, Array]:
        self.move_to(point)
        report, _ = self._learner.gradients(self._data, False, self._threads)
        self.loss = float(report[0])
        value, gradient = self._loss(self.loss) + report[1], _flat(self._gradients)
        if n := self._n_split:
            value += self._l1 * (point[:n].sum() + point[-n:].sum())
            gradient = np.concatenate(
                [self._l1 + gradient[:n], gradient[n:], self._l1 - gradient[:n]]
            )
        return value, gradient

    def penalty(self, value: float) -> float:
        """The part of the latest `value` that is not loss."""
        return value - self._loss(self.loss)


def run_lbfgs(
    estimator: BaseMLP, trainer: Trainer, train: Dataset, validation: Dataset | None
) -> None:
    """Minimise, with one entry in the history for each iteration. `trainer` must have no L1."""
    problem = _Problem(trainer, train, estimator.l1)
    start, bounds = problem.start()
    reached = start
    validation_loss = None if validation is None else ReportedLoss(trainer, validation)
    estimator.n_iter_, estimator.validation_loss_curve_ = 0, None if validation is None else []

    def record(intermediate_result: Any) -> None:
        nonlocal reached
        reached = intermediate_result.x.copy()
        logs = {"loss": problem.loss, "penalty": problem.penalty(intermediate_result.fun)}
        if validation is not None and validation_loss is not None:
            logs["val_loss"] = trainer.evaluate_prepared(validation)["loss"]
            estimator.validation_loss_curve_.append(validation_loss(logs["val_loss"]))
        trainer.history.extend({key: [value] for key, value in logs.items()})
        estimator.n_iter_ += 1

    options = {"maxiter": estimator.max_iter, "maxfun": estimator.max_fun, "gtol": estimator.tol}
    try:
        # SciPy's vectors are too short for threads, which would spin on the engine's cores.
        with _libraries().limit(limits=1, user_api="blas"), np.errstate(over="ignore"):
            result = minimize(
                problem,
                start,
                (),
                "L-BFGS-B",
                True,
                bounds=bounds,
                callback=record,
                options=options,
            )
        if not (np.isfinite(result.fun) and np.isfinite(result.x).all()):
            raise DivergenceError(
                "Solver produced non-finite parameter weights or loss: lbfgs diverged. "
                "Scale the inputs and targets"
            )
        reached, estimator.loss_ = result.x, result.fun
    finally:
        problem.move_to(reached)  # Not to a trial point of the line search.
        estimator._fitted_network().update_lists(in_place=False)
    if result.status:
        warnings.warn(
            f"lbfgs failed to converge after {estimator.n_iter_} iteration(s): {result.message}. "
            "Raise max_iter or max_fun, or scale the data",
            ConvergenceWarning,
            stacklevel=4,
        )


def _flat(views: list[Array]) -> Array:
    return np.concatenate(views, axis=None, dtype=np.float64)


@cache
def _libraries() -> Any:
    return ThreadpoolController()
