"""Convolutions over `[batch, time, channels]`, with no padding."""

import torch
from torch import Tensor
from torch.nn.functional import conv1d, linear


def convolve(x: Tensor, weight: Tensor, bias: Tensor, stride: int = 1, dilation: int = 1, groups: int = 1) -> Tensor:
    """cuDNN is avoided: it picks an algorithm by the memory that is free, and took 90 GB of it for these networks."""
    if x.is_cuda and groups < len(weight):
        return as_products(x, weight, bias, stride, dilation, groups)
    return conv1d(x.mT, weight, bias, stride, 0, dilation, groups).mT


def as_products(x: Tensor, weight: Tensor, bias: Tensor, stride: int, dilation: int, groups: int) -> Tensor:
    """One matrix product for each group of channels."""
    reach, outputs = dilation * (weight.shape[-1] - 1) + 1, []
    for own, own_weight, own_bias in zip(x.chunk(groups, -1), weight.chunk(groups), bias.chunk(groups), strict=True):
        windows = own.contiguous().unfold(1, reach, stride)[..., ::dilation].mT
        outputs.append(linear(windows.flatten(2).contiguous(), own_weight.mT.flatten(1), own_bias))
    return torch.cat(outputs, -1) if groups > 1 else outputs[0]
