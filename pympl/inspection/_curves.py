"""The verdict on a run, from its learning curves and the yardsticks."""

from __future__ import annotations

import math

import numpy as np

from pympl._types import Array
from pympl.history import History
from pympl.inspection._yardsticks import Yardsticks
from pympl.inspection.findings import Finding


class _Curve:
    """A loss by epoch, with its jitter told apart from its trend."""

    def __init__(self, name: str, values: list[float]) -> None:
        known = np.flatnonzero(~np.isnan(values))
        self.name, self.epochs, self.values = name, known + 1, np.array(values)[known]
        self.window = max(1, len(known) // 5)
        # A running median passes over spikes, and leaves a steady trend as it is.
        reach = min(15, len(known) // 10)
        self.smooth: Array = self.values
        if reach:
            padded = np.pad(self.values, reach, "median", stat_length=reach + 1)
            windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * reach + 1)
            self.smooth = np.median(windows, axis=1)
        bends = np.abs(np.diff(self.values[len(known) // 3 :], 2))
        jitter = float(np.median(bends)) / 1.65 if len(bends) else 0.0
        self.noise = jitter / math.sqrt(reach + 1)
        self.first, self.last = float(self.values[0]), float(self.smooth[-1])
        self.lowest = int(self.smooth.argmin())

    def late_fall(self) -> float:
        """From the second to last fifth of the run to the last."""
        before, after = np.split(self.values[-2 * self.window :], 2)
        return float(np.median(before) - np.median(after))


class Judge:
    """Holds the curves of one run against each possible verdict in turn.

    Parameters
    ----------
    held_out : float, optional
        The final model's loss on validation data.
    """

    def __init__(self, history: History, sticks: Yardsticks | None, held_out: float | None) -> None:
        self.history, self.sticks, self.held_out = history, sticks, held_out
        self.train = _Curve("loss", history["loss"])
        validated = not np.isnan(history.get("val_loss", [])).all()
        self.val = _Curve("val_loss", history["val_loss"]) if validated else None
        # The scale of the problem. Changes that are small beside it do not matter.
        starts = [abs(curve.first) for curve in (self.train, self.val) if curve]
        self.span = sticks.span if sticks and sticks.span > 0 else max(starts)
        chosen = history._chosen
        self.stopped_at = None if chosen in (None, history.epochs - 1) else chosen

    def verdict(self) -> Finding:
        """The first that holds. Without a sign of any fault, it is a good fit."""
        shortfall = self._shortfall()
        return (
            self._diverging()
            or self._overfitting()
            or self._improving(bool(shortfall))
            or (Finding("underfitting", shortfall) if shortfall else self._good_fit())
        )

    def _level(self, loss: float) -> float:
        """The size of a loss, for measuring its changes."""
        return min(abs(loss), self.span)

    def _diverging(self) -> Finding | None:
        train, sticks = self.train, self.sticks
        best = min(float(train.smooth[train.lowest]), train.first)
        least = max(0.3 * self._level(best), 0.1 * self.span, 4 * min(train.noise, self.span))
        start = min(train.first, sticks.constant) if sticks else train.first
        # A strong penalty trades loss for smaller weights, while the objective falls.
        penalty = self.history.get("penalty", [0.0] * self.history.epochs)
        traded = max(0.0, penalty[train.epochs[train.lowest] - 1] - penalty[-1])
        if train.last - best > least + traded and train.last > start:
            return Finding("diverging", f"the loss rose from {best:.3g} to {train.last:.3g}")
        stuck = len(train.values) > 3 and train.late_fall() <= 0
        if stuck and sticks and min(train.last, sticks.model) > sticks.constant + self.span:
            return Finding(
                "diverging",
                f"the loss is {train.last:.3g} and not falling, where a constant prediction "
                f"has {sticks.constant:.3g}",
            )
        return None

    def _overfitting(self) -> Finding | None:
        train, val = self.train, self.val
        fitted = self._fitted()
        if val is None:
            if self.held_out is None or not self._is_gap(fitted, self.held_out):
                return None
            return Finding("overfitting", self._losses())
        best, epoch = float(val.smooth[val.lowest]), int(val.epochs[val.lowest])
        then = float(np.interp(epoch, train.epochs, train.smooth))
        least = max(0.1 * self._level(best), 0.03 * self.span, 3 * val.noise)
        if self.stopped_at is None and val.last - best > least and train.last < min(then, val.last):
            # The epoch that the plot marks, unless it is a stray dip.
            lowest = int(val.values.argmin())
            if val.smooth[lowest] - best < (val.last - best) / 4:
                best, epoch = float(val.values[lowest]), int(val.epochs[lowest])
                then = float(np.interp(epoch, train.epochs, train.smooth))
            evidence = (
                f"val_loss has since risen from {best:.3g} to {val.last:.3g}, while the loss fell "
                f"from {then:.3g} to {train.last:.3g}"
            )
            return Finding("overfitting", evidence, epoch)
        if not self._is_gap(fitted, self._final_val()):
            return None
        gaps = val.smooth - np.interp(val.epochs, train.epochs, train.smooth)
        parted = int(np.argmax(gaps - gaps[0] >= (gaps[-1] - gaps[0]) / 2))
        return Finding(
            "overfitting", f"the curves part there; {self._losses()}", int(val.epochs[parted])
        )

    def _fitted(self) -> float:
        """The final training loss.

        The history's has dropout on, and the sample may hold validation rows. Both only raise it.
        """
        recorded = self.train.last
        if self.stopped_at is not None:
            recorded = self.history["loss"][self.stopped_at]
        return min(recorded, self.sticks.model) if self.sticks else recorded

    def _is_gap(self, fitted: float, held_out: float) -> bool:
        sticks = self.sticks
        # Poisson's loss leaves out a term that differs between any two sets of rows.
        if sticks and (fitted > sticks.constant or sticks.perfect < 0):
            return False
        left = fitted - sticks.perfect if sticks else abs(fitted)
        return held_out - fitted > max(0.3 * self.span, left)

    def _final_val(self) -> float:
        if self.held_out is not None or self.val is None:
            return math.nan if self.held_out is None else self.held_out
        if self.stopped_at is None:
            return self.val.last
        return self.history["val_loss"][self.stopped_at]

    def _improving(self, falls_short: bool) -> Finding | None:
        if self.history.epochs < 3:
            return Finding("still_improving", f"{self.history.epochs} epochs show no plateau yet")
        if self.stopped_at is not None and self.stopped_at < 0.9 * self.history.epochs - 1:
            return None
        train = self.train
        curve = self.val if self.val and len(self.val.values) > 2 else train
        least = max(0.03 * self._level(curve.last), 0.01 * self.span, 3 * curve.noise)
        if curve.late_fall() <= least or train.late_fall() <= 3 * train.noise:
            # With a very low rate the loss falls little, but as fast as it ever did.
            curve, late = train, np.diff(train.values[-2 * train.window - 1 :])
            least = max(0.1 * (train.first - train.last), 1e-4 * self.span)
            if not (falls_short and train.late_fall() > least and np.mean(late < 0) > 0.9):
                return None
        evidence = f"{curve.name} fell by {curve.late_fall():.2g} to {curve.last:.3g}"
        return Finding("still_improving", f"{evidence} in the last fifth of the run")

    def _shortfall(self) -> str:
        """The evidence that the model fits its training rows poorly, if there is any."""
        sticks, train = self.sticks, self.train
        if sticks is None:
            accuracy = self.history.get("accuracy", [math.nan])[-1]
            stalled = train.first - train.last < 0.25 * abs(train.first) and not accuracy >= 0.8
            if not (stalled or accuracy < 0.6):
                return ""
            shown = "" if math.isnan(accuracy) else f" and the accuracy is {accuracy:.0%}"
            return (
                f"the loss went from {train.first:.3g} to {train.last:.3g}{shown} (noise in the "
                "targets looks the same: give the model and its data to tell)"
            )
        if sticks.trial and sticks.span > 0:
            ours, theirs = sticks.trial
            if ours - theirs > max(0.3 * (ours - sticks.perfect), sticks.margin * sticks.span):
                return (
                    f"the loss is {ours:.3g} on training rows where a small trial network, which "
                    f"did not train on them, has {theirs:.3g}"
                )
        if sticks.span > 0 and self._fitted() > sticks.constant - 0.02 * sticks.span:
            return (
                f"the loss is {self._fitted():.3g}, and a constant prediction has "
                f"{sticks.constant:.3g} (the inputs may also say nothing about the targets)"
            )
        return ""

    def _losses(self) -> str:
        text = f"the loss is {self._fitted():.3g}"
        if not math.isnan(self._final_val()):
            text += f" on training rows and {self._final_val():.3g} on validation rows"
        if self.sticks:
            text += f", where a constant prediction has {self.sticks.constant:.3g}"
        return text

    def _good_fit(self) -> Finding:
        evidence = f"the curves have levelled off, and {self._losses()}"
        if self.stopped_at is not None:
            evidence = f"EarlyStopping chose epoch {self.stopped_at + 1}, and {self._losses()}"
        if self.sticks is None:
            evidence += "; without the model and its data, underfitting may not show"
        if math.isnan(self._final_val()):
            evidence += "; without validation data, overfitting cannot show"
        return Finding("good_fit", evidence)
