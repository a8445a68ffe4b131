"""What symbols and tensors have in common: operators, indexing and control flow."""
