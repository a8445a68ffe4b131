"""What a compiled function is made of: its definition, arguments and specialisations."""
