"""MiniLM as published with int8 weights. It quantises each layer's input as it runs."""

PUBLISHED = "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"
