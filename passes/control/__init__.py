"""Higher-order operators. They are defined here, not in `ir`, because their rules run passes."""
