"""A step of skip-gram, which looks up 7,168 of a million rows, with Adagrad."""

from benchmarks import skipgram

problem = skipgram.problem
VERSIONS = skipgram.versions("Adagrad", rate=0.01)
