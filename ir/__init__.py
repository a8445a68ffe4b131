"""Types, nodes, operator definitions, the verifier and the printer."""
