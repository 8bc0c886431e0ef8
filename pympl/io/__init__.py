"""Files: saved models, checkpoints, and export to ONNX."""

from pympl.io._container import FileError as FileError
from pympl.io.checkpoint import Checkpoint as Checkpoint
from pympl.io.checkpoint import read_checkpoint as read_checkpoint
from pympl.io.export import to_onnx as to_onnx
from pympl.io.files import Savable as Savable
from pympl.io.files import load as load
from pympl.io.files import save as save
