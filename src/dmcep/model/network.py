"""DMCEP: a backbone per stream, DWMFF and SMCFA at three levels, a neck and a head."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from dmcep.model.architecture import Calibrations, ModelSpec
from dmcep.model.backbone import Backbone
from dmcep.model.blocks import Conv
from dmcep.model.c2f import C2fBackbone, C2fNeck
from dmcep.model.dwmff import Concatenation, Dwmff
from dmcep.model.head import Head, Prediction, cell_grid, decode_boxes
from dmcep.model.neck import Neck
from dmcep.model.smcfa import Smcfa
from dmcep.vision.preprocess import Feed

CANDIDATES = 512
"""Cells that are decoded per frame. An object lights up about ten."""
BOTH = "both"
"""The name of a backbone that takes both streams."""


class Dmcep(nn.Module):
    trainable = True

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.int8: Calibrations = {}
        shape = spec.architecture
        planes = {"image": spec.input.channels, "depth": 2}
        early = shape.fusion == "early" and len(shape.streams) == 2
        kind = C2fBackbone if shape.family == "c2f" else Backbone
        backbones: dict[str, Backbone | C2fBackbone] = (
            {BOTH: Backbone(sum(planes.values()), shape, streams=2)}
            if early
            else {stream: kind(planes[stream], shape) for stream in shape.streams}
        )
        widths = next(iter(backbones.values())).widths
        weighted = len(backbones) == 2 and shape.fusion == "dwmff"
        fused = tuple(len(backbones) * width for width in widths)
        self.backbones = nn.ModuleDict(backbones)
        self.dwmff = nn.ModuleList(
            Conv(c, c, activation="relu") if early else Dwmff(c) if weighted else Concatenation()
            for c in widths
        )
        self.smcfa = nn.ModuleList(Smcfa(channels, shape.smcfa) for channels in fused)
        self.neck = C2fNeck(fused) if shape.family == "c2f" else Neck(fused, shape)
        self.head = Head(self.neck.widths, max(shape.channels(256), 32), len(spec.names))

    def forward(self, image: Tensor, depth: Tensor | None = None) -> Prediction:
        levels = self.fused(image, depth)
        levels = [smcfa(level) for smcfa, level in zip(self.smcfa, levels, strict=True)]
        return self.head(self.neck(levels))

    def fused(self, image: Tensor, depth: Tensor | None = None) -> list[Tensor]:
        """Each level's features after fusion."""
        dtype = next(self.parameters()).dtype
        inputs = {"image": image.to(dtype) * (1 / 255)}
        if depth is not None:
            inputs["depth"] = depth.to(dtype)
        if BOTH in self.backbones:
            inputs[BOTH] = torch.cat(list(inputs.values()), 1)
        streams = [backbone(inputs[name]) for name, backbone in self.backbones.items()]
        return [fuse(*pair) for fuse, *pair in zip(self.dwmff, *streams, strict=True)]

    def cells(self, height: int, width: int) -> Tensor:
        with self.device:
            return cell_grid(height, width, self.spec.architecture.strides)

    def convs(self) -> Iterator[tuple[str, Conv]]:
        return ((name, unit) for name, unit in self.named_modules() if isinstance(unit, Conv))

    def weighted_fusions(self) -> list[Dwmff]:
        """Those that still compute their weights."""
        return [each for each in self.dwmff if isinstance(each, Dwmff) and each.weights is not None]

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def tensors(self, feed: Feed) -> dict[str, Tensor]:
        """`feed` on this model's device, as keyword arguments for `forward`."""
        return {name: torch.from_numpy(array).to(self.device) for name, array in feed.items()}


class Decoded(nn.Module):
    """A network with its decoding: the likeliest cells' boxes and class scores, best first."""

    cells: Tensor

    def __init__(self, network: Dmcep) -> None:
        super().__init__()
        self.network = network
        size = network.spec.input
        self.register_buffer("cells", network.cells(size.height, size.width))
        self.count = min(CANDIDATES, len(self.cells))

    def forward(self, image: Tensor, depth: Tensor | None = None) -> tuple[Tensor, Tensor]:
        sides, classes = self.network(image, depth)
        batch, cells = classes.shape[:2]
        best = classes.amax(-1).topk(self.count).indices
        # Whole rows from the flattened batch: much faster in every runtime than GatherElements.
        rows = best + torch.arange(batch, device=best.device)[:, None] * cells
        boxes = decode_boxes(sides.flatten(0, 1)[rows].float(), self.cells[best])
        return boxes, classes.flatten(0, 1)[rows].float().sigmoid()
