"""Shared by the tests of torch models."""

from torch import nn


class Net(nn.Module):
    """A model from a function of x and some layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)
