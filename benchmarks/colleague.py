"""A two-stream detector that shares no code with dmcep, as a colleague might have written it.

    python benchmarks/colleague.py DATA --out DIR

It trains on a set from `dmcep synth track`, scores itself in PyTorch with pycocotools, and writes
DIR/colleague.onnx and DIR/spec.yaml for `dmcep import`. It letterboxes, and scales absolute depth.
"""

import contextlib
import io
import json
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import torch
import typer
import yaml
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import Tensor, nn
from torch.nn import functional

HEIGHT, WIDTH, BORDER, CELL, CROP = 320, 352, 16, 8, 128
NEAR, FAR = 12_000, 26_000
NMS_IOU = 0.5
Example = tuple[np.ndarray, np.ndarray, np.ndarray]


def unit(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


class Net(nn.Module):
    """One level of cells, each of which may be an object's centre."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.eye, self.relief = (
            nn.Sequential(unit(1, 16, 2), unit(16, 24, 2), unit(24, 24), unit(24, 32, 2))
            for _ in range(2)
        )
        self.context = nn.ModuleList(unit(64, 64, dilation=each) for each in (1, 2, 3, 1))
        self.kind = nn.Sequential(unit(64, 48), nn.Conv2d(48, classes, 1))
        self.location = nn.Sequential(unit(64, 48), nn.Conv2d(48, 4, 1))
        nn.init.constant_(self.kind[1].bias, -4)

    def forward(self, gray: Tensor, height: Tensor) -> tuple[Tensor, Tensor]:
        x = torch.cat([self.eye(gray), self.relief(height)], 1)
        for layer in self.context:
            x = x + layer(x)
        raw, logits = (
            head(x).float().flatten(2).transpose(1, 2) for head in (self.location, self.kind)
        )
        middle = cell_centres(*x.shape[2:]) + raw[..., :2] * CELL
        return torch.cat([middle, raw[..., 2:].exp() * 16], -1), logits


def cell_centres(rows: int, columns: int) -> Tensor:
    y, x = torch.meshgrid(torch.arange(rows), torch.arange(columns), indexing="ij")
    return (torch.stack([x, y], -1).flatten(0, 1) + 0.5) * CELL


def load(data: Path, split: str) -> list[Example]:
    examples = []
    for path in sorted((data / "images" / split).iterdir()):
        gray = cv2.resize(
            cv2.imread(str(path), 0), (HEIGHT, HEIGHT), interpolation=cv2.INTER_LINEAR
        )
        depth = cv2.imread(str(data / "depth" / split / f"{path.stem}.png"), -1)
        depth = cv2.resize(depth, (HEIGHT, HEIGHT), interpolation=cv2.INTER_NEAREST)
        text = (data / "labels" / split / f"{path.stem}.txt").read_text()
        rows = np.array(text.split(), np.float32).reshape(-1, 5) * (1, *[HEIGHT] * 4)
        sides = (0, 0), (BORDER, BORDER)
        padded = np.pad(gray, sides, constant_values=114), np.pad(depth, sides)
        examples.append((*padded, rows + np.array([0, BORDER, 0, 0, 0])))
    return examples


def tensors(grays: list[np.ndarray], depths: list[np.ndarray]) -> tuple[Tensor, Tensor]:
    gray, depth = (
        torch.from_numpy(np.stack(x).astype(np.float32))[:, None] for x in (grays, depths)
    )
    height = torch.where(depth > 0, (FAR - depth.clamp(NEAR, FAR)) / 2000 - 3, 0)
    return (gray / 255 - 0.4) / 0.25, height


def crop(example: Example, rng: np.random.Generator) -> Example:
    gray, depth, rows = example
    aim = (
        rows[rng.integers(len(rows)), 1:3]
        if len(rows) and rng.random() < 0.85
        else rng.random(2) * HEIGHT
    )
    corner = aim - CROP / 2 + rng.uniform(-35, 35, 2)
    x, y = np.clip(corner, 0, (WIDTH - CROP, HEIGHT - CROP)).astype(int)
    rows = rows - np.array([0, x, y, 0, 0])
    inside = ((rows[:, 1:3] > 0) & (rows[:, 1:3] < CROP)).all(1)
    return gray[y : y + CROP, x : x + CROP], depth[y : y + CROP, x : x + CROP], rows[inside]


def loss_of(boxes: Tensor, logits: Tensor, labels: list[np.ndarray]) -> Tensor:
    """The four cells nearest to an object's centre answer for it."""
    centres, wanted, owners = cell_centres(CROP // CELL, CROP // CELL), torch.zeros_like(logits), []
    for image, rows in enumerate(labels):
        for row in torch.from_numpy(rows[np.argsort(-rows[:, 3])]).float():
            owners += [
                (image, cell, row)
                for cell in (centres - row[1:3]).norm(dim=1).argsort()[:4].tolist()
            ]
    images, cells, truth = zip(*{(i, c): (i, c, row) for i, c, row in owners}.values(), strict=True)
    ours, theirs = boxes[images, cells], torch.stack(truth)
    wanted[images, cells, theirs[:, 0].long()] = 1
    missed = (wanted - logits.sigmoid()).abs()
    focal = (
        functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none") * missed
    ).sum()
    shift = ((ours[:, :2] - theirs[:, 1:3]) / theirs[:, 3:]).abs().sum()
    return (focal + 4 * shift + 2 * (ours[:, 2:] / theirs[:, 3:]).log().abs().sum()) / len(cells)


def fit(net: Net, examples: list[Example], steps: int) -> None:
    rng, optimizer = (
        np.random.default_rng(0),
        torch.optim.AdamW(net.parameters(), weight_decay=0.02),
    )
    rates = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.008, total_steps=steps, pct_start=0.1)
    for step in range(steps):
        picks = rng.integers(len(examples), size=16)
        grays, depths, labels = map(
            list, zip(*(crop(examples[i], rng) for i in picks), strict=True)
        )
        with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
            outputs = net(*tensors(grays, depths))
        optimizer.zero_grad()
        (loss := loss_of(*outputs, labels)).backward()
        optimizer.step()
        rates.step()
        if step % 250 == 0:
            print(f"step {step}: loss {loss.item():.2f}", flush=True)


@torch.no_grad()
def own_score(net: Net, examples: list[Example], classes: int) -> dict[str, float]:
    truth, found = [], []
    for image, (gray, depth, rows) in enumerate(examples):
        boxes, logits = (each[0] for each in net(*tensors([gray], [depth])))
        low, high = (boxes[:, :2] + way * boxes[:, 2:] / 2 for way in (-1, 1))
        low, high = (
            x.clamp(torch.tensor([BORDER, 0]), torch.tensor([WIDTH - BORDER, HEIGHT]))
            for x in (low, high)
        )
        cells, kinds = torch.nonzero(logits.sigmoid() >= 0.001, as_tuple=True)
        sized, scores = (
            torch.cat([low, high - low], 1)[cells].tolist(),
            logits.sigmoid()[cells, kinds].tolist(),
        )
        for i in cv2.dnn.NMSBoxesBatched(sized, scores, kinds.tolist(), 0, NMS_IOU):
            found.append(
                {
                    "image_id": image,
                    "category_id": int(kinds[i]),
                    "bbox": sized[i],
                    "score": scores[i],
                }
            )
        for kind, x, y, w, h in rows.tolist():
            box = {"bbox": [x - w / 2, y - h / 2, w, h], "area": w * h, "iscrowd": 0}
            truth.append({"id": len(truth) + 1, "image_id": image, "category_id": int(kind), **box})
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        ids = {
            key: [{"id": i} for i in range(n)]
            for key, n in (("images", len(examples)), ("categories", classes))
        }
        coco.dataset = {"info": {}, "annotations": truth, **ids}
        coco.createIndex()
        scorer = COCOeval(coco, coco.loadRes(found), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return {"map50_95": scorer.stats[0], "map50": scorer.stats[1]}


def main(data: Path, out: Annotated[Path, typer.Option()], steps: int = 4000) -> None:
    names = yaml.safe_load((data / "data.yaml").read_text())["names"]
    torch.manual_seed(0)
    net = Net(len(names)).to(memory_format=torch.channels_last)
    out.mkdir(parents=True, exist_ok=True)
    if not (weights := out / "colleague.pt").exists():
        fit(net, load(data, "train"), steps)
        torch.save(net.state_dict(), weights)
    net.load_state_dict(torch.load(weights))
    val = load(data, "val")
    print("Its own score on val:", json.dumps(own_score(net.eval(), val, len(names))))
    example = tensors([val[0][0]], [val[0][1]])
    torch.onnx.export(
        net, example, out / "colleague.onnx", input_names=["gray", "height"], dynamo=False
    )
    depth = {"clip": [NEAR, FAR], "scale": -1 / 2000, "offset": FAR / 2000 - 3, "hole": 0}
    spec = {
        "names": names,
        "resize": "letterbox",
        "boxes": "cxcywh",
        "scores": "logits",
        "nms_iou": NMS_IOU,
        "image": {"input": "gray", "scale": "1/255", "mean": [0.4], "std": [0.25]},
        "depth": {"input": "height", **depth},
    }
    (out / "spec.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))


if __name__ == "__main__":
    typer.run(main)
