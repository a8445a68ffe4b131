"""LLVM IR emission that every back end shares."""
