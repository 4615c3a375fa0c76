"""A fit in forms that outlive the process: the model file, SQL and ONNX."""
