"""The three kinds of failure, told apart by whose mistake they are."""


class GraphError(Exception):
    """The graph is wrong: mismatched operands, an impossible attribute, a missing gradient."""


class InputError(ValueError):
    """An argument, a file or a setting is wrong."""


class CompilerError(Exception):
    """A bug in symgrad. The message names the pass that failed."""
