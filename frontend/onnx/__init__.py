"""ONNX files: loading, running, training and saving them."""
