import torch
from transformers import BertModel

from benchmarks.models.minilm import REPOSITORY


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bert = BertModel.from_pretrained(REPOSITORY, add_pooling_layer=False)

    def forward(self, input_ids, attention_mask, token_type_ids):
        return self.bert(input_ids, attention_mask, token_type_ids).last_hidden_state


def load():
    return Encoder().eval()
