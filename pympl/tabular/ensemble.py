"""Race a few designs on held-out rows, and give the winners more members."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

from pympl._types import Array, Rows
from pympl.model import Sequential
from pympl.selection._copies import Job, Outcome, Recipe, draw_seed
from pympl.tabular.designs import DESIGNS, Design, KeepBest
from pympl.tabular.encoding import Input
from pympl.tabular.relevance import relevant_inputs
from pympl.tabular.scoring import Truth

N_FOLDS = 8
_ROWS_TO_JUDGE = 1000
_LATER_MEMBERS = 10
_SMOOTHING = 0.05


class Member(NamedTuple):
    """A trained network, the inputs that it reads, and the factor of its outputs."""

    model: Sequential
    inputs: Rows
    weight: float


def predict(members: Sequence[Member], X: Array, threads: int | None) -> Array:
    """The ensemble's raw outputs."""
    total = np.zeros((len(X), members[0].model.n_outputs))
    for model, inputs, weight in members:
        total += weight * model(_columns(X, inputs), threads)
    return total


@dataclass(eq=False)
class _Entry:
    """A design and its members so far, one for each fold in turn, with the inputs of each."""

    design: Design
    inputs: list[Rows] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)

    def held_out_outputs(self) -> Array:
        return np.concatenate([outcome.outputs for outcome in self.outcomes])


@dataclass
class Contest:
    """The course of one fit.

    The first `n_train` rows of `X` may be trained on. A member is stopped on one of `folds`, and
    trained on the others of those rows. `report` gets the number of members to be, after each.
    """

    X: Array
    inputs: list[Input]
    truth: Truth
    n_train: int
    folds: list[Rows]
    effort: float
    seed: int
    threads: int
    report: Callable[[int], None]
    _started: int = 0
    _relevant: list[Rows] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._training = self.truth.take(np.arange(self.n_train))
        self._targets = self.truth.y
        if self.truth.is_classes:
            self._targets = _smoothed(self.truth.y, self._training)
        # The effort goes half to longer training and half to more members.
        self._stretch = self.effort**0.5
        wanted = _ROWS_TO_JUDGE * min(self._stretch, 1) / np.mean([len(f) for f in self.folds])
        self._heats = int(np.clip(np.ceil(wanted), 1, np.ceil(N_FOLDS / 2 * self._stretch)))
        self._later = max(1, round(_LATER_MEMBERS * self._stretch))

    def run(self) -> list[Member]:
        """Train the ensemble."""
        entries = [_Entry(design) for design in DESIGNS.values()]
        self._train([(entry, self._heats) for entry in entries])
        judge = self.truth.take(np.concatenate([outcome.test for outcome in entries[0].outcomes]))
        shares = judge.shares([entry.held_out_outputs() for entry in entries])
        self._train(list(zip(entries, _apportion(shares, self._later, self._heats), strict=True)))
        shares *= self._sharpness(entries, shares)
        return [
            Member(outcome.model, inputs, share / len(entry.outcomes))
            for entry, share in zip(entries, shares.tolist(), strict=True)
            for inputs, outcome in zip(entry.inputs, entry.outcomes, strict=True)
            if outcome.model is not None
        ]

    def _sharpness(self, entries: Sequence[_Entry], shares: Array) -> float:
        """Calibrate on each row's average over the members that did not train on it."""
        sums, totals = np.zeros(self._targets.shape), np.zeros((len(self.X), 1))
        for entry, share in zip(entries, shares, strict=True):
            for outcome in entry.outcomes:
                sums[outcome.test] += share * outcome.outputs
                totals[outcome.test] += share
        rows = np.flatnonzero(totals)
        return self.truth.take(rows).sharpness(sums[rows] / totals[rows])

    def _train(self, orders: Sequence[tuple[_Entry, int]]) -> None:
        """Give each entry that many more members, side by side."""
        turns = [(entry, len(entry.outcomes) + k) for entry, count in orders for k in range(count)]
        self._screen(max((turn + 1 for entry, turn in turns if entry.design.screened), default=0))
        workers = min(self.threads, len(turns))
        recipes: list[Recipe] = []
        calls = []
        for entry, turn in turns:
            job = self._job(turn)
            inputs = self._relevant[turn] if entry.design.screened else np.arange(len(self.inputs))
            entry.inputs.append(inputs)
            recipes.append(self._recipe(entry.design, inputs, job.test, self.threads // workers))
            calls.append(delayed(self._fit)(recipes[-1], job, inputs))
        try:
            for (entry, _), outcome in zip(turns, _side_by_side(workers)(calls), strict=True):
                entry.outcomes.append(outcome)
                self.report(len(DESIGNS) * self._heats + self._later)
        finally:
            for recipe in reversed(recipes):
                recipe.cancel()

    def _job(self, turn: int) -> Job:
        held = self.folds[turn % len(self.folds)]
        return Job(np.setdiff1d(np.arange(self.n_train), held, assume_unique=True), held)

    def _screen(self, n_turns: int) -> None:
        """Find each turn's relevant inputs without its held-out rows, which must judge them."""
        self._relevant += _side_by_side(self.threads)(
            delayed(relevant_inputs)(
                self.X,
                self.inputs,
                self.truth,
                self._job(turn).train,
                draw_seed(self.seed, 0, turn),
            )
            for turn in range(len(self._relevant), n_turns)
        )

    def _recipe(self, design: Design, inputs: Rows, held: Rows, threads: int) -> Recipe:
        described = [self.inputs[index] for index in inputs]
        self._started += 1
        return Recipe(
            trainer=design.trainer(described, self._targets.shape[1], self._training),
            unit="member",
            seed=draw_seed(self.seed, self._started),
            epochs=design.epochs_for(self.n_train, self._stretch),
            validation=None,
            callbacks=[KeepBest(held, self.truth.take(held))],
            resume=None,
            names=None,
            threads=threads,
        )

    def _fit(self, recipe: Recipe, job: Job, inputs: Rows) -> Outcome:
        return recipe.fit(0, job, _columns(self.X, inputs), self._targets, self.truth.weights)


def _side_by_side(workers: int) -> Parallel:
    # The engine and the trees release the GIL, so threads serve, and share the data.
    return Parallel(workers, backend="threading", return_as="generator")


def _columns(X: Array, inputs: Rows) -> Array:
    return X if len(inputs) == X.shape[1] else np.take(X, inputs, axis=1)


def _smoothed(y: Array, training: Truth) -> Array:
    """Rows of probabilities, moved a little towards the classes' frequencies."""
    totals = np.bincount(training.y, training.weights)
    targets = np.tile((_SMOOTHING * totals / totals.sum()).astype(np.float32), (len(y), 1))
    targets[np.arange(len(y)), y] += 1 - _SMOOTHING
    return targets


def _apportion(shares: Array, seats: int, held: int) -> list[int]:
    """Hand out more members, each to the entry with the largest share for each that it has."""
    counts = np.zeros(len(shares), int)
    for _ in range(seats):
        counts[np.argmax(shares / (held + counts + 0.5))] += 1
    return list(counts.tolist())
