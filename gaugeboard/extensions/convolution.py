"""Convolutions, by BackPACK's stock rules."""

from backpack.extensions.firstorder.batch_grad import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from torch import nn

from .rule import register

register(nn.Conv1d)(conv1d.BatchGradConv1d)
register(nn.Conv2d)(conv2d.BatchGradConv2d)
register(nn.Conv3d)(conv3d.BatchGradConv3d)
register(nn.ConvTranspose1d)(conv_transpose1d.BatchGradConvTranspose1d)
register(nn.ConvTranspose2d)(conv_transpose2d.BatchGradConvTranspose2d)
register(nn.ConvTranspose3d)(conv_transpose3d.BatchGradConvTranspose3d)
