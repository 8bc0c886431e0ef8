"""ONNX Runtime: the exported model, with all of its graph optimisations."""

from collections.abc import Callable

import numpy as np
import onnxruntime

import pympl

from ..workloads import Array, Workload


def predictor(
    workload: Workload, model: pympl.Sequential, X: Array, threads: int
) -> Callable[[], Array]:
    """A session's `run`."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(
        pympl.to_onnx(model).SerializeToString(), settings, providers=["CPUExecutionProvider"]
    )
    outputs = [session.get_outputs()[0].name]
    feed = {session.get_inputs()[0].name: np.atleast_2d(X)}
    return lambda: session.run(outputs, feed)[0]
