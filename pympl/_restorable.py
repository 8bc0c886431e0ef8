"""A trainer's state as plain arrays and JSON values, for checkpoints, pickles and pruning."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any

from pympl._description import describe, rebuild
from pympl._run import Run
from pympl._stepper import ADJUSTABLE, FIXED, Stepper
from pympl._types import Array, State
from pympl.layers import Layer
from pympl.schedules import Schedule, as_schedule


class Restorable(Stepper):
    """The part of `Trainer` that gives its state out and takes it back."""

    _run: Run | None = None
    # Learned from the latest call of `fit`, for each task:
    _class_weights: list[Array | None] | None = None
    _column_targets: list[bool] | None = None
    # The model's layers before `Prune` first removed units.
    _first_layers: Any = None

    def _setup(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in FIXED + ADJUSTABLE}

    def state(self) -> State:
        """All that training has changed, the model included, as arrays and JSON values."""
        return self._own_state() | {
            "architecture": self.model.architecture(),
            "weights": self.model.state_dict(),
            "run": None if self._run is None else self._run.state(),
        }

    def load_state(self, state: State) -> None:
        """Continue from the `state()` of a trainer with the same set-up."""
        with self.model._training:
            self._load_state(state)

    def _load_state(self, state: State) -> None:
        ours, theirs = self.model.architecture(), state["architecture"]
        same_layers = ours["layers"] == theirs["layers"]
        if ours["dtype"] != theirs["dtype"] or not (
            same_layers or (self._first_layers or ours["layers"]) == state["first_layers"]
        ):
            raise ValueError("the saved state is that of a model with other layers or dtype")
        counts = [{key: len(m[key]) for key in m} for m in (self._moments(), state["moments"])]
        if counts[0] != counts[1]:
            raise ValueError("the saved state is that of another optimizer or other frozen layers")
        names = ours["feature_names"] or theirs["feature_names"]
        if same_layers and ours["pruned"] == theirs["pruned"]:
            self.model.load_state_dict(state["weights"])
        else:
            self.model._adopt(theirs, state["weights"])
        self.model.feature_names = names and tuple(names)
        self._load_own_state(state)

    def _moments(self) -> dict[str, list[Array]]:
        """Live views of the optimizer's moments, by key."""
        learner = self.objective.learner
        return {
            key: [slot.shaped(moment) for moment in learner.moments(slot.number)]
            for key, slot in self.model._plan.parameters.items()
        }

    def _own_state(self) -> State:
        self.model._training.refuse_other_threads()
        # The optimizer's own schedule belongs to the set-up; one set through `lr` is state.
        replaced = self._schedule != as_schedule(self.optimizer.lr)
        built_in = type(self._schedule).__module__ == Schedule.__module__
        return {
            "moments": {key: [m.copy() for m in views] for key, views in self._moments().items()},
            "steps": self.steps,
            "epochs": self.epochs,
            "seed": self.seed,
            "batch_size": self.batch_size,
            "replaced_lr": describe(self._schedule) if replaced and built_in else None,
            "schedule": dict(self._schedule_state),
            "history": self.history.state(),
            "class_weights": copy.deepcopy(self._class_weights),
            "column_targets": self._column_targets,
            "first_layers": self._first_layers,
        }

    def _load_own_state(self, state: State) -> None:
        learner = self.objective.learner
        for key, views in self._moments().items():
            for view, moment in zip(views, state["moments"][key], strict=True):
                view[...] = moment
        learner.steps, learner.epochs = state["steps"], state["epochs"]
        learner.seed = vars(self)["seed"] = state["seed"]
        self.batch_size = state["batch_size"]
        if state["replaced_lr"] is not None:
            self.lr = rebuild(state["replaced_lr"])
        self._schedule_state = dict(state["schedule"])
        self.history.load_state(state["history"])
        self._class_weights, self._column_targets = state["class_weights"], state["column_targets"]
        self._first_layers = state["first_layers"]

    def _shrink(self, layers: Sequence[Layer], cuts: Iterable[tuple[str, int, Array]]) -> None:
        """Give the model smaller layers. Each cut is a key, an axis and the positions to keep."""
        model, state = self.model, self._own_state()
        state["first_layers"] = self._first_layers or model.architecture()["layers"]
        weights, moments = model.state_dict(), state["moments"]
        for key, axis, kept in cuts:
            weights[key] = weights[key].take(kept, axis)
            moments[key] = [moment.take(kept, axis) for moment in moments[key]]
        model._build(layers, model.dtype, model.n_inputs, weights, model._pruned)
        self._load_own_state(state)

    def __getstate__(self) -> dict[str, Any]:
        return {"setup": self._setup(), "lr": self._schedule, "state": self._own_state()}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        Stepper.__init__(self, **saved["setup"])
        self.lr = saved["lr"]
        self._load_own_state(saved["state"])
