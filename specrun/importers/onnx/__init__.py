"""ONNX models as programs. Importing this package imports `onnx`, and never a runtime."""

from specrun.importers.onnx.file import ModelFile, open_model
from specrun.importers.onnx.folding import NotConstantError
from specrun.importers.onnx.indices import index_lengths
from specrun.importers.onnx.model import Imported, import_model

__all__ = ["Imported", "ModelFile", "NotConstantError", "import_model", "index_lengths", "open_model"]
