"""ONNX's operators, as expansions into ours. Nothing here needs the onnx package."""
