import torch
from transformers import Dinov2Model

from benchmarks.models.dinov2 import REPOSITORY


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.dino = Dinov2Model.from_pretrained(REPOSITORY)

    def forward(self, images):
        return self.dino(images).last_hidden_state


def load():
    return Encoder().eval()
