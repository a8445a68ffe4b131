from symgrad import sym


def loss(weights, xs, target):
    hidden = target.shape[1]

    def step(state, x):
        h, c = state
        gates = x + sym.dense(h, weights["wr"], use_bias=False, weight_layout="IO")
        a, f, i, o = (gates[:, k * hidden : (k + 1) * hidden] for k in range(4))
        kept = sym.sigmoid(f + weights["peep_f"] * c) * c
        c = sym.sigmoid(i + weights["peep_i"] * c) * sym.tanh(a) + kept
        return (sym.sigmoid(o + weights["peep_o"] * c) * sym.tanh(c), c), None

    projected = sym.dense(xs, weights["w"], weights["b"], weight_layout="IO")
    (h, _), _ = sym.scan(step, (sym.zeros_like(target),) * 2, projected)
    return sym.mse_loss(h, target)
