"""ONNX from a portable graph, with no package but NumPy."""
