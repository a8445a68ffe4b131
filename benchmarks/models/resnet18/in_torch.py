"""Written out here, since timm needs torchvision. The attributes are the published file's keys."""

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

from benchmarks.models.resnet18 import CLASSES, REPOSITORY, WIDTHS


def normalised_convolution(inputs, outputs, side, stride):
    return nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False), nn.BatchNorm2d(outputs)


class Block(nn.Module):
    """It halves the image if it widens it."""

    def __init__(self, inputs, outputs):
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.conv1, self.bn1 = normalised_convolution(inputs, outputs, 3, stride)
        self.conv2, self.bn2 = normalised_convolution(outputs, outputs, 3, 1)
        shortcut = normalised_convolution(inputs, outputs, 1, stride) if stride > 1 else ()
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x):
        inner = self.bn1(self.conv1(x)).relu_()
        return self.bn2(self.conv2(inner)).add_(self.downsample(x)).relu_()


class ResNet18(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = normalised_convolution(3, WIDTHS[0], 7, 2)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(inputs, outputs), Block(outputs, outputs))
            for inputs, outputs in zip((WIDTHS[0], *WIDTHS[:-1]), WIDTHS, strict=True)
        )
        self.fc = nn.Linear(WIDTHS[-1], CLASSES)

    def forward(self, images):
        x = functional.max_pool2d(self.bn1(self.conv1(images)).relu_(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(functional.adaptive_avg_pool2d(x, 1).flatten(1))


def load():
    model = ResNet18()
    model.load_state_dict(load_file(hf_hub_download(REPOSITORY, "model.safetensors")))
    return model.eval()
