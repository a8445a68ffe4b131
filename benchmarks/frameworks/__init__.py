"""One module for each contender, whose `training_step(loss, problem)` is the best we know for it.

The step takes a batch's NumPy arrays by position, updates the weights and returns a `float`. Each
module imports all that its framework will need, so that no import counts towards the first step.
"""
