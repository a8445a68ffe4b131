"""A step of skip-gram, which looks up 7,168 of a million rows, with lazy Adam."""

from benchmarks import skipgram

problem = skipgram.problem
VERSIONS = skipgram.versions("SparseAdam", rate=0.01)
