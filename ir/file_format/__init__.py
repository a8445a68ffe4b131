"""Graphs in files: JSON that names operators, beside the arrays of a safetensors file."""
