"""What the benchmarks of language models share: their files, and each contender's decoder."""
