"""Eager tensors: operators run as they are called, and leave a record for gradients.

There is no second autodiff and no second set of kernels. A call is a small typed graph that the
compiler turns into native code, and its gradient is another, which the gradient pass derives.
"""
