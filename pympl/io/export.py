"""Export to ONNX."""

from __future__ import annotations

import functools
import json
from typing import TYPE_CHECKING

import pympl
from pympl import _checks
from pympl.losses import MSE, LossLike, Task, tasks_of
from pympl.model import Sequential

if TYPE_CHECKING:
    import onnx

    from pympl.io._onnx_graph import Graph

# What turns raw outputs into probabilities or rates, by the kind of loss.
_LINKS = {"cross_entropy": "Softmax", "binary_cross_entropy": "Sigmoid", "poisson": "Exp"}


def to_onnx(model: Sequential | pympl.Bagging, loss: LossLike | None = None) -> onnx.ModelProto:
    """The model as an ONNX graph, in its own dtype, with dropout off and a free batch dimension.

    The graph takes `"input"`, of shape `(batch, n_inputs)`, and gives `"output"`.

    Parameters
    ----------
    model : Sequential or Bagging
        An ensemble gives the mean over its members of what its own loss predicts.
    loss : Loss or MultiTask, optional
        Without it, the output is `model(X)`. With it, the output is the probabilities under a
        cross-entropy and otherwise the predicted values; `MultiTask` gives one for each task.

    Examples
    --------
    >>> onnx.save(to_onnx(model), "model.onnx")
    """
    try:
        import onnx
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("to_onnx needs the onnx package: pip install onnx") from error
    from pympl.io._onnx_graph import Graph
    from pympl.io._onnx_layers import add_model

    if isinstance(model, Sequential):
        first, members = model, [model]
    else:
        _checks.instance("model", model, pympl.Bagging, "MLP([4, 16, 3]), or an estimator's model_")
        first, members, loss = model._first(), model.models, loss or model.loss
    first._training.refuse_other_threads()

    graph = Graph(first.dtype)
    prefixes = [f"{number}/" for number in range(len(members))] if members[1:] else [""]
    raw = [
        add_model(graph, m, "input", prefix) for m, prefix in zip(members, prefixes, strict=True)
    ]
    outputs = []
    for task in tasks_of(loss or MSE(), first.n_outputs):
        values = [_predicted(graph, z, task) for z in raw]
        total = functools.reduce(functools.partial(graph.op, "Add"), values)
        mean = graph.op("Div", total, len(values)) if values[1:] else total
        outputs.append((task.key("output"), mean, task.width))
    exported = graph.finish(("input", first.n_inputs), outputs)
    if first.feature_names is not None:
        onnx.helper.set_model_props(exported, {"feature_names": json.dumps(first.feature_names)})
    return exported


def _predicted(graph: Graph, z: str, task: Task) -> str:
    if task.name:
        z = graph.columns(z, task.outputs.start, task.outputs.stop)
    return graph.op(_LINKS[task.loss.kind], z) if task.loss.kind in _LINKS else z
