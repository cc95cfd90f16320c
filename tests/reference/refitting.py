"""Small models, and their exports before and after a change of every weight."""

import copy

import torch
from torch import nn


class Convnet(nn.Sequential):
    def __init__(self):
        super().__init__(
            *(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.PReLU(8)),
            *(nn.Conv2d(8, 8, 3, bias=False), nn.BatchNorm2d(8, eps=3e-4), nn.ReLU()),
            *(nn.ConvTranspose2d(8, 4, 2), nn.BatchNorm2d(4), nn.Flatten()),
            *(nn.Linear(100, 6), nn.BatchNorm1d(6)),
        )


class Encoder(nn.TransformerEncoder):
    def __init__(self):
        layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True)
        super().__init__(layer, 2, enable_nested_tensor=False)

    def forward(self, x):
        return super().forward(x)


class Normalized(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 3)

    def forward(self, x):
        return self.fc(x) / self.fc.weight.pow(2).sum(1).sqrt()


def changed(model, by=0.05):
    """A copy that is as if trained: no two of its tensors are equal, and none is constant."""
    model = copy.deepcopy(model).eval()
    with torch.no_grad():
        for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
            if name.endswith("running_var"):
                tensor.mul_(torch.rand_like(tensor) + 0.5)
            elif tensor.is_floating_point() and name in model.state_dict():
                tensor.add_(by * torch.randn_like(tensor))
    return model


def export(model, x, path, dynamo):
    torch.onnx.export(model.eval(), (x,), path, dynamo=dynamo, input_names=["x"], verbose=False)
    return path
