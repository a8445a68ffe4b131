"""Users' names inside the text of an IR."""

import json


def quoted(name: str) -> str:
    """A user's name, in a form that cannot be mistaken for the syntax around it."""
    plain = name.isascii() and name.replace(".", "_").isidentifier()
    return name if plain else json.dumps(name)
