import pytensor
import pytensor.tensor as pt


def loss(weights, xs, target):
    hidden = target.type.shape[1]

    def step(x, h, c, wr, peep_f, peep_i, peep_o):
        gates = x + h @ wr
        a, f, i, o = (gates[:, k * hidden : (k + 1) * hidden] for k in range(4))
        c = pt.sigmoid(i + peep_i * c) * pt.tanh(a) + pt.sigmoid(f + peep_f * c) * c
        return pt.sigmoid(o + peep_o * c) * pt.tanh(c), c

    hs, _ = pytensor.scan(
        step,
        sequences=pt.dot(xs, weights["w"]) + weights["b"],
        outputs_info=[pt.zeros_like(target)] * 2,
        non_sequences=[weights[name] for name in ("wr", "peep_f", "peep_i", "peep_o")],
        return_updates=False,
    )
    return pt.square(hs[-1] - target).mean()
