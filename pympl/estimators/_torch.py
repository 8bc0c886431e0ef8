"""Layers as PyTorch modules, and back. Importing this imports PyTorch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pympl import activations, layers
from pympl._types import Array
from pympl.layers import Dense, Layer
from pympl.model import Sequential

# Layers without parameters: the module, and the name that it has for the layer's one constant.
_PLAIN: dict[type[Layer], tuple[type[nn.Module], str | None]] = {
    activations.Identity: (nn.Identity, None),
    activations.ReLU: (nn.ReLU, None),
    activations.Sigmoid: (nn.Sigmoid, None),
    activations.Tanh: (nn.Tanh, None),
    activations.SELU: (nn.SELU, None),
    activations.Mish: (nn.Mish, None),
    activations.LeakyReLU: (nn.LeakyReLU, "negative_slope"),
    activations.ELU: (nn.ELU, "alpha"),
    layers.Dropout: (nn.Dropout, "p"),
}


class Residual(nn.Sequential):
    """x + layers(x)."""

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = x + super().forward(x)  # type: ignore[no-untyped-call]
        return result


class TransposedLinear(nn.Module):
    """x W + bias, where W is the weight of a `Linear` in the other direction."""

    weight: Tensor
    bias: Tensor | None

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight.T, self.bias)


class Scale(nn.Module):
    """A learned factor for each feature."""

    weight: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight


class Standardize(nn.Module):
    """(x − mean) / scale, or the inverse."""

    mean: Tensor
    scale: Tensor

    def __init__(self, mean: Tensor, scale: Tensor, inverted: bool) -> None:
        super().__init__()
        self.inverted = inverted
        self.register_buffer("mean", mean, persistent=False)
        self.register_buffer("scale", scale, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale + self.mean if self.inverted else (x - self.mean) / self.scale


class Exporter:
    """Makes the modules of one model."""

    def __init__(self, model: Sequential) -> None:
        self._model = model
        self._nodes = {node.path: node for node in model._plan.nodes}
        self._tensors = [
            torch.from_numpy(self._stored(slot.number, len(slot.tensor.shape)))
            for slot in model._plan.slots
        ]
        self._parameters = [nn.Parameter(tensor) for tensor in self._tensors]

    def _stored(self, number: int, ndim: int) -> Array:
        view = self._model._network.tensor(number)
        return np.array(view[0] if ndim == 1 else view, order="C")

    def sequential(self) -> nn.Sequential:
        """The whole model."""
        return nn.Sequential(*self._modules(self._model.layers, "")).eval()

    def _modules(self, run: Sequence[Layer], prefix: str) -> Iterator[nn.Module]:
        for position, layer in enumerate(run):
            path = f"{prefix}{position}"
            slots = self._nodes[path].slots
            if isinstance(layer, layers.Residual):
                yield Residual(*self._modules(layer.layers, f"{path}."))
            elif isinstance(layer, layers.Standardize):
                mean, scale = (self._tensors[slot.number] for slot in slots)
                yield Standardize(mean, scale, layer.inverted)
            else:
                module = self._empty(layer, path)
                for slot in slots:
                    setattr(module, slot.tensor.name, self._parameters[slot.number])
                yield module

    def _empty(self, layer: Layer, path: str) -> nn.Module:
        # On the meta device nothing is drawn from PyTorch's random stream.
        if type(layer) in _PLAIN:
            return _PLAIN[type(layer)][0](*layer.constants())
        if isinstance(layer, Dense):
            return nn.Linear(layer.n_in, layer.n_out, layer.bias, device="meta")
        if isinstance(layer, activations.PReLU):
            return nn.PReLU(self._nodes[path].n_in, layer.alpha, device="meta")
        if isinstance(layer, layers.LayerNorm):
            return nn.LayerNorm(layer.n, layer.eps, device="meta")
        if isinstance(layer, layers.Scale):
            return Scale()
        if isinstance(layer, layers.Transposed):
            module = TransposedLinear()
            module.register_parameter("bias", None)
            return module
        raise ValueError(f"layer {path}, {type(layer).__name__}, has no counterpart in PyTorch")


class Importer:
    """Makes the layers of one model, and collects their values by key."""

    def __init__(self) -> None:
        self._values: dict[str, Array] = {}
        self._dense: dict[int, Dense] = {}

    def model(self, module: Any) -> Sequential:
        """The model that `module` stands for."""
        if not isinstance(module, nn.Module):
            raise TypeError(f"from_torch takes a torch.nn.Sequential, got {type(module).__name__}")
        double = any(parameter.dtype == torch.float64 for parameter in module.parameters())
        model = Sequential(self._layers([module], ""), "float64" if double else "float32", seed=0)
        state = {slot.key: slot for slot in model._plan.uses() if slot.key in self._values}
        # Broadcasting gives each unit the one slope of PyTorch's default PReLU.
        model.load_state_dict(
            model.parameters()
            | {key: np.broadcast_to(self._values[key], s.tensor.shape) for key, s in state.items()}
        )
        return model

    def _layers(self, modules: Sequence[nn.Module], prefix: str) -> list[Layer]:
        found = []
        for position, module in enumerate(_flattened(modules)):
            path = f"{prefix}{position}"
            found.append(self._layer(module, path))
            for name in ("weight", "bias"):
                if (tensor := getattr(module, name, None)) is not None:
                    flip = name == "weight" and type(module) is TransposedLinear
                    self._values[f"{path}.{name}"] = _array(tensor.T if flip else tensor)
        return found

    def _layer(self, module: Any, path: str) -> Layer:
        # Types must match exactly, since a subclass may compute anything.
        kind = type(module)
        if module._forward_hooks or module._forward_pre_hooks:
            raise ValueError(f"layer {path}, {module!r}, has hooks, which cannot be converted")
        for ours, (theirs, constant) in _PLAIN.items():
            if kind is theirs:
                return ours(*([getattr(module, constant)] if constant else []))
        if kind in (nn.Linear, TransposedLinear):
            n_out, n_in = module.weight.shape
            dense = Dense(n_in, n_out, module.bias is not None)
            dense = self._dense.setdefault(id(module.weight), dense)
            return dense if kind is nn.Linear else dense.T
        if kind is nn.PReLU:
            return activations.PReLU(module.init)
        if kind is nn.LayerNorm and len(module.normalized_shape) == 1:
            return layers.LayerNorm(module.normalized_shape[0], module.eps)
        if kind is nn.Flatten and (module.start_dim, module.end_dim) == (1, -1):
            return activations.Identity()
        if kind is Residual:
            return layers.Residual(self._layers(list(module), f"{path}."))
        if kind is Scale:
            return layers.Scale(len(module.weight))
        if kind is Standardize:
            return layers.Standardize(module.mean.tolist(), module.scale.tolist(), module.inverted)
        raise ValueError(f"layer {path}, {kind.__name__}, has no counterpart in pympl")


def _flattened(modules: Sequence[nn.Module]) -> Iterator[nn.Module]:
    for module in modules:
        if isinstance(module, nn.Sequential) and type(module).forward is nn.Sequential.forward:
            yield from _flattened(list(module))
        else:
            yield module


def _array(tensor: Tensor) -> Array:
    values: Array = tensor.detach().cpu().double().numpy()
    return values
