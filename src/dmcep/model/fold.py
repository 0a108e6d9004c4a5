"""Folds BatchNorm into the convolution before it."""

import copy

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from dmcep.model.imported import Model


def folded[M: Model](model: M) -> M:
    """A copy of `model` that computes the same with no BatchNorm."""
    result = copy.deepcopy(model)
    result.eval()
    for _, unit in result.convs():
        if isinstance(unit.norm, nn.BatchNorm2d):
            unit.conv, unit.norm = fuse_conv_bn_eval(unit.conv, unit.norm), nn.Identity()
    return result
