import torch
from transformers import GPT2LMHeadModel

from benchmarks.models.distilgpt2 import REPOSITORY


class Predictor(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gpt = GPT2LMHeadModel.from_pretrained(REPOSITORY)

    def forward(self, input_ids, attention_mask):
        return self.gpt(input_ids, attention_mask=attention_mask, use_cache=False).logits


def load():
    return Predictor().eval()
