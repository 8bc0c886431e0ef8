"""The conditions that a diagnosis can name, and what to do about each."""

from dataclasses import dataclass

_CONDITIONS = {
    "still_improving": ("Still improving", "Train for more epochs, or with a higher rate."),
    "underfitting": (
        "Underfitting",
        "Give the model more capacity (wider or more layers), or less regularization.",
    ),
    "overfitting": (
        "Overfitting",
        "Use dropout, a penalty such as L2, EarlyStopping, a smaller model or more data.",
    ),
    "good_fit": ("A good fit", ""),
    "diverging": ("Diverging", "Lower the learning rate, scale the data, or set clip_norm."),
    "dead_relu": (
        "Dead ReLU units",
        "Lower the learning rate, scale the inputs, or use LeakyReLU or ELU.",
    ),
    "vanishing_gradients": (
        "Vanishing gradients",
        "Use ReLU or a relative with its default initializer, or Residual and LayerNorm.",
    ),
    "exploding_gradients": (
        "Exploding gradients",
        "Use the default initializers, Residual and LayerNorm, or clip_norm.",
    ),
    "unscaled_inputs": ("Unscaled inputs", "Start the model with Standardize.from_data(X)."),
    "unseen_class": (
        "A class that training never saw",
        "Add rows of it, split with stratification, or give the model fewer outputs.",
    ),
}


@dataclass(frozen=True)
class Finding:
    """One condition that holds.

    Attributes
    ----------
    name : str
    evidence : str
        The numbers that show it.
    epoch : int or None
        For overfitting, the last good epoch. It counts from 1, as the plots do.
    """

    name: str
    evidence: str
    epoch: int | None = None

    @property
    def advice(self) -> str:
        """What to try."""
        return _CONDITIONS[self.name][1]

    def __str__(self) -> str:
        since = "" if self.epoch is None else f" from epoch {self.epoch}"
        return f"{_CONDITIONS[self.name][0]}{since}: {self.evidence}. {self.advice}".rstrip()
