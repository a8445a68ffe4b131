"""Converters from ONNX's operators to symgrad's, and `onnx_node`, the operator that runs them.

Nothing here may import the onnx package: saved graphs that hold ONNX nodes load without it.
"""
