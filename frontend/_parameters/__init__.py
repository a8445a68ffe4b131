"""Who owns, shares and locks a parameter."""
