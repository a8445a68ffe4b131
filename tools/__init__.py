"""The `symgrad` command."""
