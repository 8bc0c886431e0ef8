"""Removing weights or whole units during training."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pympl import _checks
from pympl._description import rebuild
from pympl._freezing import Selection, select_tensors
from pympl._plan import Node, Plan
from pympl._types import Array, State
from pympl.callbacks import Callback
from pympl.layers import Dense, Layer, Residual, SizedLayer, Standardize

if TYPE_CHECKING:
    from pympl.trainer import Trainer


class Prune(Callback):
    """Removes the smallest weights, or the weakest units, gradually during a call of `fit`.

    The share removed from each layer rises along a cubic, quickly at first, and the remaining
    epochs train the result. Frozen layers are left alone.

    Parameters
    ----------
    sparsity : float
        The share to remove from each layer, which keeps at least one weight or unit. What
        earlier calls of the trainer's `fit` have removed counts towards it.
    by : {"weight", "unit"}, default "weight"
        "weight" leaves zeros that stay zero in later training and are skipped by the engine.
        "unit" removes the hidden units with the smallest product of incoming and outgoing norms,
        and leaves the model a smaller dense network. It passes over tied layers.
    end : float, default 0.5
        The share of the epochs after which `sparsity` is reached.
    layers : sequence of positions or layers, optional
        The Dense layers to prune; by default all.
    """

    def __init__(
        self,
        sparsity: float,
        by: str = "weight",
        *,
        end: float = 0.5,
        layers: Selection | None = None,
    ) -> None:
        self.sparsity = _checks.number("sparsity", sparsity, "[0, 1)")
        self.by = _checks.choice("by", by, ["weight", "unit"])
        self.end = _checks.number("end", end, "[0, 1]")
        self.layers = layers
        self._sizes: dict[str, int] = {}
        self._reached = 0.0

    def on_fit_begin(self, trainer: Trainer) -> None:
        model, frozen = trainer.model, trainer._frozen_tensors
        if self.by == "unit":
            first = trainer._first_layers
            plan = model._plan if first is None else Plan(rebuild(first), model.n_inputs)
            chains = _chains(plan, frozen).values()
            sizes = {chain[0].slots[0].key: chain[0].n_out for chain in chains}
        else:
            sizes = {
                key: math.prod(slot.tensor.shape)
                for key, slot in model._plan.parameters.items()
                if slot.tensor.penalized and slot.number not in frozen
            }
        if self.layers is not None:
            chosen = select_tensors(model, self.layers, "layers")
            sizes = {k: n for k, n in sizes.items() if model._plan.parameters[k].number in chosen}
        if not sizes:
            needed = "two Dense layers in a row, untied" if self.by == "unit" else "a Dense layer"
            raise ValueError(f"Prune has nothing to remove: it needs {needed} and not frozen")
        self._sizes, self._reached = sizes, 0.0

    def on_epoch_begin(self, trainer: Trainer) -> None:
        last = min(math.ceil(self.end * trainer.run.epochs), trainer.run.epochs - 1)
        progress = min(1.0, trainer.run.epoch / last) if last else 1.0
        share = self.sparsity * (1 - (1 - progress) ** 3)
        if share > self._reached:
            # Rounding first keeps 0.7 · 10 from becoming 8.
            kept = {k: max(1, n - math.ceil(round(share * n, 6))) for k, n in self._sizes.items()}
            (_prune_units if self.by == "unit" else _prune_weights)(trainer, kept)
            self._reached = share

    def settled(self, trainer: Trainer) -> bool:
        return self._reached >= self.sparsity

    def state(self) -> State:
        return {"sizes": dict(self._sizes), "reached": self._reached}

    def load_state(self, state: State) -> None:
        self._sizes, self._reached = dict(state["sizes"]), state["reached"]


def _prune_weights(trainer: Trainer, kept: Mapping[str, int]) -> None:
    views, values = trainer.model.parameters(), {}
    for key, n_kept in kept.items():
        weight = views[key].flatten()
        n_removed = weight.size - n_kept
        if n_removed:
            weight[np.argpartition(np.abs(weight), n_removed - 1)[:n_removed]] = 0
            values[key] = weight.reshape(views[key].shape)
    trainer.model._write(values, values)


def _chains(plan: Plan, frozen: Collection[int]) -> dict[str, list[Node]]:
    """Runs of layers from one Dense to the next whose units can go, by the first one's weight."""
    uses = Counter(slot.number for slot in plan.uses())
    chains: dict[str, list[Node]] = {}
    chain: list[Node] = []
    for node in plan.nodes:
        layer = node.layer
        if any(uses[slot.number] > 1 or slot.number in frozen for slot in node.slots):
            chain = []
        elif isinstance(layer, Dense):
            if chain:
                chains[chain[0].slots[0].key] = [*chain, node]
            chain = [node]
        elif isinstance(layer, Standardize) or not (
            layer.per_unit or isinstance(layer, SizedLayer)
        ):
            chain = []
        elif chain:
            chain.append(node)
    return chains


def _prune_units(trainer: Trainer, kept: Mapping[str, int]) -> None:
    model = trainer.model
    views, chains = model.parameters(), _chains(model._plan, trainer._frozen_tensors)
    cuts: list[tuple[str, int, Array]] = []
    changes: dict[str, dict[str, int]] = {}
    for key, n_kept in kept.items():
        first, *between, last = chains[key]
        outgoing = last.slots[0].key
        strength = np.linalg.norm(views[key], axis=1) * np.linalg.norm(views[outgoing], axis=0)
        units = np.sort(np.argsort(-strength, kind="stable")[:n_kept])
        cuts += [(slot.key, 0, units) for node in (first, *between) for slot in node.slots]
        cuts.append((outgoing, 1, units))
        changes.setdefault(first.path, {})["n_out"] = len(units)
        changes.setdefault(last.path, {})["n_in"] = len(units)
        changes |= {n.path: {"n": len(units)} for n in between if isinstance(n.layer, SizedLayer)}
    trainer._shrink(_resized(model.layers, changes), cuts)


def _resized(
    layers: Sequence[Layer], changes: Mapping[str, Mapping[str, int]], prefix: str = ""
) -> list[Layer]:
    resized: list[Layer] = []
    for position, layer in enumerate(layers):
        path = f"{prefix}{position}"
        if isinstance(layer, Residual):
            layer = Residual(_resized(layer.layers, changes, f"{path}."))
        resized.append(replace(layer, **changes[path]) if path in changes else layer)
    return resized
