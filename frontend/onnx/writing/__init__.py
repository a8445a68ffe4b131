"""Writes graphs as ONNX. The entry point is `export.save`."""
