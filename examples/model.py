"""A graph small enough to read at every stage of the compiler.

symgrad ir examples/model.py:loss
symgrad ir examples/model.py:loss --grad --stage loops
"""

from symgrad import sym

x = sym.Variable("x", shape=(32, 64), dtype="float32")
labels = sym.Variable("labels", shape=(32,), dtype="int64")

hidden = sym.relu(sym.dense(x, units=16, name="layer1"), name="hidden")
logits = sym.dense(hidden, units=10, name="layer2")
loss = sym.softmax_cross_entropy(logits, labels, name="loss")
