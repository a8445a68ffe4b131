"""A step of skip-gram, which looks up 7,168 of a million rows, with SGD."""

from benchmarks import skipgram

problem = skipgram.problem
VERSIONS = skipgram.versions("SGD", rate=0.025)
