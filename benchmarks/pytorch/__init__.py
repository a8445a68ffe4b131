"""Training steps of small PyTorch models from transformers, with random weights and no dropout.

Each module has a `problem` that gives a `support.Training`.
"""
