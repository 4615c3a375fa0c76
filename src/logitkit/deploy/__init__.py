"""A fit at work on new rows: scoring in Python, the model file, SQL and ONNX. None of it needs Numba."""
