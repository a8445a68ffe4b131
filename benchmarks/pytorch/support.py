"""The four ways to train one PyTorch model. Each is called before the clock starts, for imports."""

import itertools
from typing import NamedTuple

RATE, MOMENTUM = 1e-4, 0.9


class Training(NamedTuple):
    model: str  # a class of transformers
    config: dict
    batches: list[dict]
    optimizer: str = "AdamW"

    def in_torch(self):
        """The model and its batches, channels-last, which suits torch's convolutions."""
        import torch
        import transformers

        torch.manual_seed(0)
        kind = getattr(transformers, self.model)
        model = kind(kind.config_class(**self.config)).train().to(memory_format=torch.channels_last)

        def tensor(array):
            layout = torch.channels_last if array.ndim == 4 else torch.contiguous_format
            return torch.from_numpy(array).contiguous(memory_format=layout)

        return model, [{key: tensor(x) for key, x in batch.items()} for batch in self.batches]


def torch_loop(training, backend=None):
    """The usual loop, which is the same for eager torch and every back end."""
    import torch
    import torch._inductor.compile_fx  # the first compilation would import it

    if backend == "symgrad":
        import symgrad.torch  # noqa: F401
    model, batches = training.in_torch()
    options = {"momentum": MOMENTUM} if training.optimizer == "SGD" else {}
    optimizer = getattr(torch.optim, training.optimizer)(
        model.parameters(), RATE, fused=True, **options
    )

    def build():
        run = torch.compile(model, backend=backend) if backend else model
        rotation = itertools.cycle(batches)

        def step():
            optimizer.zero_grad()
            (loss := run(**next(rotation)).loss).backward()
            optimizer.step()
            return loss.item()

        return step

    return build


def converted(training):
    import torch._inductor.compile_fx  # noqa: F401  (export would import most of it)

    import symgrad as sg
    from symgrad import optim
    from symgrad.torch import convert

    module, _ = training.in_torch()

    def build():
        model, rotation = convert(module, **training.batches[0]), itertools.cycle(training.batches)
        if training.optimizer == "SGD":
            optimizer = optim.SGD(RATE, momentum=MOMENTUM, params=model)
        else:
            optimizer = optim.AdamW(RATE, weight_decay=0.01, params=model)

        @sg.jit
        def step(batch):
            optimizer.zero_grad()
            (loss := model(**batch).loss).backward()
            optimizer.step()
            return loss

        return lambda: float(step(next(rotation)))

    return build


VERSIONS = {
    ("torch", ""): torch_loop,
    ("torch.compile", ""): lambda training: torch_loop(training, "inductor"),
    ("symgrad", "back end"): lambda training: torch_loop(training, "symgrad"),
    ("symgrad", "convert"): converted,
}
