"""From a typed graph to native code: the pass order, the loop IR and the back ends."""
