"""A hidden Markov model's likelihood by the forward algorithm in logarithms, and its gradient."""


def problem(rng, steps=2000, states=8):
    return 0.5 * rng.standard_normal((states, states + 2)), 2 * rng.standard_normal(steps)


def program(xp, parameters, readings):
    def log_likelihood(parameters):
        transitions = xp.log_softmax(parameters[:, 2:], axis=1)
        means, log_scales = parameters[:, 0], parameters[:, 1]
        emissions = -0.5 * ((readings[:, None] - means) * xp.exp(-log_scales)) ** 2 - log_scales

        def forward(alpha, emission):
            return xp.logsumexp(alpha[:, None] + transitions, axis=0) + emission, None

        return xp.logsumexp(xp.scan(forward, emissions[0], emissions[1:])[0])

    return xp.value_and_grad(log_likelihood)(parameters)
