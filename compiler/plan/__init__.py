"""The plan: launches, copies, loops and branches, lowered once for every back end."""
