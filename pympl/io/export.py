"""Export to ONNX."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from pympl import _checks
from pympl.losses import LossLike, tasks_of
from pympl.model import Sequential

if TYPE_CHECKING:
    import onnx

# What turns raw outputs into probabilities or rates, by the kind of loss.
_LINKS = {"cross_entropy": "Softmax", "binary_cross_entropy": "Sigmoid", "poisson": "Exp"}


def to_onnx(model: Sequential, loss: LossLike | None = None) -> onnx.ModelProto:
    """The model as an ONNX graph, in its own dtype, with dropout off and a free batch dimension.

    The graph takes `"input"`, of shape `(batch, n_inputs)`, and gives `"output"`.

    Parameters
    ----------
    model : Sequential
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

    _checks.instance("model", model, Sequential, "MLP([4, 16, 3]), or an estimator's model_")
    model._training.refuse_other_threads()
    graph = Graph(model.dtype)
    raw = add_model(graph, model, "input")
    outputs = [("output", raw, model.n_outputs)]
    if loss is not None:
        outputs = []
        for task in tasks_of(loss, model.n_outputs):
            z = graph.columns(raw, task.outputs.start, task.outputs.stop)
            value = graph.op(_LINKS.get(task.loss.kind, "Identity"), z)
            outputs.append((task.key("output"), value, task.width))
    exported = graph.finish(("input", model.n_inputs), outputs)
    if model.feature_names is not None:
        onnx.helper.set_model_props(exported, {"feature_names": json.dumps(model.feature_names)})
    return exported
