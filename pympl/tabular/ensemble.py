"""Screen the columns, race a few designs on held-out rows, and give the winners more members."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

from pympl._types import Array, Rows
from pympl.embeddings import Embedding
from pympl.layers import Scale
from pympl.model import Sequential
from pympl.selection._copies import Job, Outcome, Recipe, draw_seed
from pympl.tabular.designs import DESIGNS, SCOUT, Design, KeepBest
from pympl.tabular.encoding import Input
from pympl.tabular.scoring import Truth

N_FOLDS = 8
_SCOUTS = 4
_FEWEST_COLUMNS_SCREENED = 12
_OPEN_GATE = 0.02
_SCREENING_HANDICAP = 15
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
        total += weight * model(X if len(inputs) == X.shape[1] else X[:, inputs], threads)
    return total


@dataclass(eq=False)
class _Entry:
    """A design on some of the inputs, and its members so far, one for each fold in turn."""

    design: Design
    inputs: Rows
    X: Array
    outcomes: list[Outcome] = field(default_factory=list)

    def held_out_outputs(self) -> Array:
        return np.concatenate([outcome.outputs for outcome in self.outcomes])


@dataclass
class Contest:
    """The course of one fit.

    The first `n_train` rows of `X` may be trained on. A member is stopped on one of `folds`, and
    trained on the others of those rows. `report` is called after each member.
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
        entries = self._race()
        judge = self._held_out_truth(entries[0])
        shares = judge.shares([entry.held_out_outputs() for entry in entries])
        counts = _apportion(shares, self._later, self._heats)
        self._train(list(zip(entries, counts, strict=True)), 0)
        shares *= self._sharpness(entries, shares)
        return [
            Member(outcome.model, entry.inputs, share / len(entry.outcomes))
            for entry, share in zip(entries, shares.tolist(), strict=True)
            for outcome in entry.outcomes
            if outcome.model is not None
        ]

    def _race(self) -> list[_Entry]:
        """Train each design on the first folds, on the screened columns if those do better."""
        first, *others = DESIGNS
        entries = [_Entry(first, np.arange(len(self.inputs)), self.X)]
        screened = self._screen(entries[0])
        if screened is not None:
            entries.append(_Entry(first, screened, np.take(self.X, screened, axis=1)))
            self._train(
                [(e, self._heats) for e in entries], len(others) * self._heats + self._later
            )
            judge = self._held_out_truth(entries[0])
            whole, part = (judge.calibrated_loss(entry.held_out_outputs()) for entry in entries)
            # The scouts saw these rows, which flatters their choice of columns.
            if part * (1 + _SCREENING_HANDICAP / len(judge.y)) < whole:
                entries.reverse()
        entries += [_Entry(design, entries[0].inputs, entries[0].X) for design in others]
        self._train([(e, self._heats) for e in entries if not e.outcomes], self._later)
        return entries

    def _screen(self, whole: _Entry) -> Rows | None:
        """The inputs of the columns that most scouts use, unless that is none or nearly all."""
        sources = np.array([one.position for one in self.inputs])
        n_columns = len(np.unique(sources))
        if n_columns < _FEWEST_COLUMNS_SCREENED:
            return None
        scouts = _Entry(SCOUT, whole.inputs, whole.X)
        self._train([(scouts, _SCOUTS)], len(DESIGNS) * self._heats + self._later)
        votes = np.zeros(sources.max() + 1, int)
        for outcome in scouts.outcomes:
            assert outcome.model is not None
            votes[np.unique(sources[_open_gates(outcome.model)])] += 1
        kept = np.flatnonzero(votes > _SCOUTS / 2)
        return np.flatnonzero(np.isin(sources, kept)) if 0 < len(kept) < 0.8 * n_columns else None

    def _sharpness(self, entries: Sequence[_Entry], shares: Array) -> float:
        """Calibrate on each row's average over the members that did not train on it."""
        sums, totals = np.zeros(self._targets.shape), np.zeros((len(self.X), 1))
        for entry, share in zip(entries, shares, strict=True):
            for outcome in entry.outcomes:
                sums[outcome.test] += share * outcome.outputs
                totals[outcome.test] += share
        rows = np.flatnonzero(totals)
        return self.truth.take(rows).sharpness(sums[rows] / totals[rows])

    def _held_out_truth(self, entry: _Entry) -> Truth:
        return self.truth.take(np.concatenate([outcome.test for outcome in entry.outcomes]))

    def _train(self, orders: Sequence[tuple[_Entry, int]], to_follow: int) -> None:
        """Give each entry that many more members, side by side."""
        entries = [entry for entry, count in orders for _ in range(count)]
        turns = [len(entry.outcomes) + k for entry, count in orders for k in range(count)]
        workers = min(self.threads, len(entries))
        recipes: list[Recipe] = []
        calls = []
        for entry, turn in zip(entries, turns, strict=True):
            held = self.folds[turn % len(self.folds)]
            job = Job(np.setdiff1d(np.arange(self.n_train), held, assume_unique=True), held)
            recipes.append(self._recipe(entry, held, self.threads // workers))
            calls.append(
                delayed(recipes[-1].fit)(0, job, entry.X, self._targets, self.truth.weights)
            )
        # The engine releases the GIL, so threads serve, and share the data.
        parallel = Parallel(workers, backend="threading", return_as="generator")
        try:
            for entry, outcome in zip(entries, parallel(calls), strict=True):
                entry.outcomes.append(outcome)
                self.report(self._started + to_follow)
        finally:
            for recipe in reversed(recipes):
                recipe.cancel()

    def _recipe(self, entry: _Entry, held: Rows, threads: int) -> Recipe:
        inputs = [self.inputs[index] for index in entry.inputs]
        scouting = entry.design is SCOUT
        self._started += 1
        return Recipe(
            trainer=entry.design.trainer(inputs, self._targets.shape[1], self._training),
            unit="member",
            seed=draw_seed(self.seed, self._started),
            # Gates need their time to close, whatever the effort.
            epochs=entry.design.epochs_for(self.n_train, 1.0 if scouting else self._stretch),
            validation=None,
            callbacks=[] if scouting else [KeepBest(held, self.truth.take(held))],
            resume=None,
            names=None,
            threads=threads,
        )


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


def _open_gates(scout: Sequential) -> Array:
    """Whether each input gets through. A code has a gate for each value of its vector."""
    first = scout.layers[0]
    place = next(i for i, layer in enumerate(scout.layers) if isinstance(layer, Scale))
    gates = np.abs(scout.parameters()[f"{place}.weight"]) > _OPEN_GATE
    if not isinstance(first, Embedding):
        return gates
    plain, vectors = np.split(gates, [first.n - len(first.levels)])
    return np.concatenate([plain, vectors.reshape(-1, first.width).any(axis=1)])
