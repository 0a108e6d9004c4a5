"""The graphs here are small and random. ONNX Runtime gives every expected value."""

import json
import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
import yaml
from onnx import TensorProto, helper, numpy_helper

from dmcep import api
from dmcep.compress.costs import COST_MODELS
from dmcep.compress.ops.branches import branch_from, object_weights, without_branch
from dmcep.compress.ops.student import as_student
from dmcep.compress.ops.ties import GraphChannelRemover
from dmcep.compress.passes.branches import leaner_models
from dmcep.compress.passes.distill import fine_tuned, with_relu
from dmcep.compress.recipe import CompressRecipe
from dmcep.compress.stages import int8_alone
from dmcep.data.frames import FrameSet
from dmcep.importing.lifting import frozen_note, lift
from dmcep.model.architecture import TaskSpec
from dmcep.runtime.backends.onnxruntime import open_session
from dmcep.runtime.backends.tensorrt.build import BuildSettings, build_plan
from dmcep.runtime.bundle import Bundle
from dmcep.train.imitation import imitation_loss, output_loss, tiled
from dmcep.train.recipe import Schedule
from dmcep.vision.preprocess import to_feed
from dmcep.vision.spec import InputSpec
from dmcep.workflows.importing import import_detector

SIDE, CELLS, WIDTH = 32, 8, 16
SPEC = TaskSpec(("a", "b"), InputSpec(SIDE, SIDE, 1, None))
IMAGES = torch.randint(256, (3, 1, SIDE, SIDE), generator=torch.Generator().manual_seed(0)).byte()


class Graph:
    """Each block takes a tensor of WIDTH channels and gives one. All keep a zero channel zero."""

    def __init__(self, seed=0):
        self.rng, self.nodes, self.constants = np.random.default_rng(seed), [], []
        pixels = self.op("Mul", self.op("Cast", "image", to=TensorProto.FLOAT), 1 / 255)
        self.stem = self.conv(pixels, 1, WIDTH, 4, strides=[4, 4], pads=[0] * 4, act="silu")

    def op(self, kind, *inputs, outputs=1, name=None, **attributes):
        name, sources = name or f"{kind}.{len(self.nodes)}", []
        for value in inputs:
            if not isinstance(value, str):
                array = np.asarray(value)
                array = array.astype(np.float32) if array.dtype.kind == "f" else array
                self.constants.append(
                    numpy_helper.from_array(array, value := f"c{len(self.constants)}")
                )
            sources.append(value)
        results = [name] if outputs == 1 else [f"{name}:{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(kind, sources, results, name, **attributes))
        return name if outputs == 1 else results

    def conv(self, x, inputs=WIDTH, outputs=WIDTH, kernel=1, act=None, gain=1.5, **attributes):
        shape = outputs, inputs // attributes.get("group", 1), kernel, kernel
        weight = self.rng.normal(0, gain / np.prod(shape[1:]) ** 0.5, shape)
        attributes = {"pads": [kernel // 2] * 4} | attributes
        x = self.op("Conv", x, weight, self.rng.normal(0, 0.1 * gain, outputs), **attributes)
        act = act or self.rng.choice(["silu", "Relu", "LeakyRelu", "HardSwish", "none"])
        if act == "silu":
            return self.op("Mul", x, self.op("Sigmoid", x))
        return x if act == "none" else self.op(act, x)

    def residual(self, x):
        return self.op("Add", x, self.conv(self.conv(x, outputs=8, kernel=3), inputs=8))

    def split(self, x):
        left, right = self.op("Split", self.conv(x), axis=1, num_outputs=2, outputs=2)
        deep = self.op("Add", right, self.conv(right, 8, 8, 3))
        return self.conv(self.op("Concat", left, right, deep, axis=1), inputs=24)

    def sliced(self, x):
        x = self.conv(x)
        first, rest = self.op("Slice", x, [0], [6], [1]), self.op("Slice", x, [-10], [99], [-3])
        return self.op("Concat", self.conv(rest, 10, 10), first, axis=1)

    def depthwise(self, x):
        return self.conv(x, kernel=3, group=WIDTH, dilations=[2, 2], pads=[2] * 4)

    def gate(self, x):
        narrow = self.conv(self.op("ReduceMean", x, [2, 3]), outputs=4, act="Relu")
        return self.op("Mul", x, self.op("Sigmoid", self.conv(narrow, inputs=4, act="none")))

    def product(self, x):
        return self.op("Mul", self.conv(x), self.op("Tanh", self.conv(x)))

    def constants_per_channel(self, x):
        gain, zero = self.rng.uniform(0.5, 1.5, WIDTH), np.zeros(WIDTH)
        x = self.op("PRelu", self.op("Mul", x, gain[:, None, None]), gain[None, :, None, None] / 4)
        return self.op("BatchNormalization", x, gain, zero, zero, gain[::-1])

    def attention(self, x):
        heads = self.op("Reshape", self.conv(x, outputs=32, act="none"), [1, 2, 16, -1])
        queries, keys, values = self.op("Split", heads, [4, 4, 8], axis=2, outputs=3)
        match = self.op("MatMul", self.op("Transpose", queries, perm=[0, 1, 3, 2]), keys)
        shares = self.op("Transpose", self.op("Softmax", match), perm=[0, 1, 3, 2])
        mixed, own = (
            self.op("Reshape", each, [1, WIDTH, CELLS, CELLS])
            for each in (self.op("MatMul", values, shares), values)
        )
        return self.op("Add", x, self.conv(self.op("Add", mixed, self.depthwise(own))))

    def pyramid(self, x):
        small = self.conv(x, kernel=3, strides=[2, 2], pads=[0, 0, 1, 1])
        pooled = self.op("MaxPool", small, kernel_shape=[3, 3], pads=[1] * 4)
        large = self.op("Resize", pooled, "", "", [1, WIDTH, CELLS, CELLS], mode="linear")
        return self.conv(self.op("Concat", large, x, axis=1), inputs=2 * WIDTH)

    def channels_last(self, x):
        padded = self.op(
            "Pad", self.op("Transpose", x, perm=[0, 2, 3, 1]), [0, 1, 0, 0, 0, 0, 1, 0]
        )
        back = self.op("Transpose", padded, perm=[0, 3, 1, 2])
        return self.op("AveragePool", back, kernel_shape=[2, 2])

    def grouped(self, x):
        return self.conv(self.conv(x), kernel=3, group=4)

    def shuffle(self, x):
        halves = self.op("Reshape", self.conv(x), [1, 2, WIDTH // 2, CELLS, CELLS])
        mixed = self.op("Transpose", halves, perm=[0, 2, 1, 3, 4])
        return self.op("Reshape", mixed, [1, WIDTH, CELLS, CELLS])

    def across_channels(self, x):
        return self.op("Mul", x, self.op("ReduceMean", self.op("Softmax", x, axis=1), [1]))

    def unknown(self, x):
        return self.op("Add", x, self.op("LRN", self.conv(x), size=3))

    def finished(self, x, classes):
        table = self.op("Reshape", self.conv(x, outputs=4 + classes, act="none"), [-1, CELLS**2])
        sides, logits = self.op(
            "Split", self.op("Transpose", table, perm=[1, 0]), [4, classes], axis=1, outputs=2
        )
        best = self.op("TopK", self.op("ReduceMax", logits, [1], keepdims=0), [5], outputs=2)[1]
        boxes, scores = self.op("Add", sides, [9.0, 9, 24, 24]), self.op("Sigmoid", logits)
        for name, rows in ("boxes", boxes), ("scores", scores):
            self.op("Unsqueeze", self.op("Gather", rows, best), [0], name=name)
        port = helper.make_tensor_value_info
        outputs = [
            port("boxes", TensorProto.FLOAT, [1, 5, 4]),
            port("scores", TensorProto.FLOAT, [1, 5, classes]),
        ]
        image = port("image", TensorProto.UINT8, [1, 1, SIDE, SIDE])
        graph = helper.make_graph(self.nodes, "random", [image], outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)


PRUNABLE = (
    *(Graph.residual, Graph.split, Graph.sliced, Graph.depthwise, Graph.gate, Graph.product),
    *(Graph.constants_per_channel, Graph.attention, Graph.pyramid, Graph.channels_last),
)
BLOCKS = (*PRUNABLE, Graph.grouped, Graph.shuffle, Graph.across_channels, Graph.unknown)


def built(blocks, seed=0, classes=2):
    graph = Graph(seed)
    x = graph.stem
    for block in blocks:
        x = block(graph, x)
    return graph.finished(x, classes)


def assert_same(model, graph, tolerance=1e-4):
    """The module on a batch, against the graph on each frame."""
    onnx.checker.check_model(graph, full_check=True)
    session = open_session(graph.SerializeToString(), threads=1)
    frames = [session.run(None, {"image": image[None].numpy()}) for image in IMAGES]
    with torch.no_grad():
        found = model.detections(model(IMAGES))
    for ours, wanted in zip(found, zip(*frames, strict=True), strict=True):
        np.testing.assert_allclose(ours, np.concatenate(wanted), tolerance, tolerance)


@pytest.mark.parametrize("seed", range(28))
@torch.no_grad()
def test_a_random_graph_is_lifted_and_loses_its_zero_channels_with_no_change(seed):
    rng = np.random.default_rng(seed)
    graph = built([BLOCKS[seed % len(BLOCKS)], Graph.residual, *rng.choice(BLOCKS, 3)], seed)
    model = lift(SPEC, graph)
    assert_same(model, graph)
    assert {node.kind for node in model.nodes if node.runs == "frozen"} <= {"LRN"}

    remover, units = GraphChannelRemover(model), dict(model.convs())
    for _ in range(2):
        doomed, size = {}, sum(weight.numel() for weight in model.parameters())
        for name, members in remover.prunable():
            count = 1 + max(members[0].origins)
            doomed[name] = rng.choice(count, count // 3, replace=False).tolist()
            for member in (each for each in members if each.writes):
                channels = np.compress(np.isin(member.origins, doomed[name]), member.channels)
                for weight in units[member.name].parameters():
                    weight[channels] = 0
        silenced = model.graph
        for name, channels in doomed.items():
            remover.remove(name, channels)
        assert sum(weight.numel() for weight in model.parameters()) < size
        assert_same(model, silenced)
        assert_same(model, model.graph)


@pytest.mark.parametrize("block", PRUNABLE)
def test_every_layer_but_the_last_can_lose_channels(block):
    model = lift(SPEC, built([block]))
    groups = dict(GraphChannelRemover(model).prunable())
    written = [
        (x.name, channel)
        for each in groups.values()
        for x in each
        if x.writes
        for channel in x.channels
    ]
    *inner, _ = model.convs()
    assert sorted(written) == sorted(
        (k, i) for k, unit in inner for i in range(unit.conv.out_channels)
    )


OPERATORS = {
    "ConvTranspose": lambda g, x: g.op(
        "MaxPool",
        g.op("ConvTranspose", x, g.rng.normal(0, 0.2, (WIDTH, WIDTH, 2, 2)), strides=[2, 2]),
        kernel_shape=[3, 3],
        strides=[2, 2],
        auto_pad="SAME_UPPER",
    ),
    "Gemm": lambda g, x: g.op(
        "Mul",
        x,
        g.op(
            "Unsqueeze",
            g.op(
                "Gemm", g.op("Flatten", g.op("GlobalAveragePool", x)), np.eye(WIDTH)[::-1], transB=1
            ),
            [-1, 2],
        ),
    ),
    "LayerNormalization": lambda g, x: g.op(
        "LayerNormalization", x, np.ones(CELLS), np.ones(CELLS)
    ),
    "Clip": lambda g, x: g.op("HardSigmoid", g.op("Clip", x, "", 0.3), alpha=0.5),
    "Resize": lambda g, x: g.op(
        "Slice",
        g.op(
            "Resize",
            x,
            "",
            [1.0, 1, 2, 2],
            coordinate_transformation_mode="asymmetric",
            nearest_mode="floor",
        ),
        *([1, 0], [99, 99], [2, 3], [2, 2]),
    ),
}


@pytest.mark.parametrize("kind", OPERATORS)
def test_rarer_operators_are_lifted_too(kind):
    model = lift(SPEC, graph := built([OPERATORS[kind]]))
    assert frozen_note(model) is None
    assert_same(model, graph)


@pytest.mark.parametrize(
    "block",
    [
        lambda g, x: g.op("LRN", x, size=3),
        # PyTorch has a Resize, which rounds otherwise.
        lambda g, x: g.op(
            "Resize", g.op("Resize", x, "", "", [1, WIDTH, 11, 11]), "", "", [1, WIDTH, 8, 8]
        ),
    ],
)
def test_an_unknown_operator_freezes_only_what_leads_to_it(block):
    model = lift(SPEC, graph := built([block, Graph.residual]))
    assert_same(model, graph)
    assert "The 1 convolutions that lead only there" in frozen_note(model)
    imitation_loss(model, [IMAGES], None, torch.float32).backward()
    assert [unit.conv.weight.grad is not None for _, unit in model.convs()] == [False, *[True] * 3]
    assert len(dict(GraphChannelRemover(model).prunable())) == 1


def test_a_graph_with_sequences_is_kept_whole():
    def block(graph, x):
        return graph.op("ConcatFromSequence", graph.op("SplitToSequence", x, axis=1), axis=1)

    model = lift(SPEC, graph := built([block]))
    assert (model.trainable, "only quantized" in frozen_note(model)) == (False, True)
    assert model.graph.graph.node == graph.graph.node


def _constant_term(graph, x):
    return graph.op("Add", x, graph.op("Add", graph.conv(x, gain=1e-6, name="start"), 0.7))


def _linear_part(graph, x):
    twice = graph.op("Concat", graph.conv(x, act="none", name="start"), x, axis=1)
    return graph.conv(twice, inputs=2 * WIDTH, kernel=1)


def _constant_gate(act):
    def block(graph, x):
        gate = graph.conv(graph.op("GlobalAveragePool", x), gain=1e-6, act="none", name="start")
        return graph.op("Mul", graph.conv(x, act=act), graph.op("Sigmoid", gate))

    return block


@pytest.mark.parametrize(
    ("block", "left"),
    [
        (_constant_term, []),
        (_linear_part, []),
        (_constant_gate("Relu"), []),
        (_constant_gate("silu"), ["Mul"]),
    ],
)
@torch.no_grad()
def test_a_branch_that_adds_nothing_new_goes_with_no_change(block, left):
    model = lift(SPEC, graph := built([block]))
    values = model(IMAGES)
    branch = branch_from(model, "start", values)
    cut, after = without_branch(model, branch, values, object_weights(model, values))
    joins = [x.kind for x in cut.nodes[2:] if x.kind in ("Add", "Concat", "Mul") and not x.precise]
    assert ("start" in dict(cut.convs()), joins) == (False, left)
    assert_same(cut, graph, tolerance=0.05)
    assert_same(cut, cut.graph)
    torch.testing.assert_close(cut.detections(after), cut.detections(cut(IMAGES)))


def test_the_idle_branch_goes_first_and_the_trunk_never():
    model = lift(SPEC, built([Graph.split, _constant_term, Graph.residual]))
    first, *_, last = leaner_models(model, [IMAGES], COST_MODELS["cpu"])
    assert dict(model.convs()).keys() - dict(first.convs()).keys() == {"start"}
    assert_same(last, last.graph)


@torch.no_grad()
def test_the_loss_compares_the_same_cells_and_counts_false_alarms():
    teacher, student = (lift(SPEC, built([Graph.residual])) for _ in range(2))
    wanted = teacher(IMAGES)
    assert output_loss(student, student(IMAGES), teacher, wanted) == pytest.approx(0, abs=1e-5)

    # One cell outside the teacher's candidates overtakes all of them.
    *_, (_, last) = student.convs()
    quietest = wanted[teacher.maps[0]][0, 4:].amax(0).argmin()
    alarm = torch.zeros(3, 6, CELLS**2)
    alarm[0, 4, quietest] = 9
    last.register_forward_hook(lambda _, __, x: x + alarm.view(x.shape))
    found = student(IMAGES)
    assert not torch.allclose(found["boxes"], wanted["boxes"])
    torch.testing.assert_close(student.choosing_as(wanted, found)["boxes"], wanted["boxes"])
    assert output_loss(student, found, teacher, wanted) > 0.05


def test_crops_are_laid_side_by_side_in_frames_of_the_graphs_size():
    crops = torch.arange(8).view(8, 1, 1, 1).expand(8, 1, 16, 16)
    (frames,) = tiled(lift(SPEC, built([])), [crops])
    assert frames[:, 0, ::16, ::16].tolist() == [[[0, 1], [2, 3]], [[4, 5], [6, 7]]]


def test_a_dilated_layer_gets_its_true_gradient_in_mixed_precision():
    def block(graph, x):
        wide = graph.conv(graph.conv(x, outputs=40), 40, 40, 3, dilations=[2, 2], pads=[2] * 4)
        return graph.conv(wide, inputs=40)

    model, gradients = lift(SPEC, built([block])).to(memory_format=torch.channels_last), []
    for mixed in False, True:
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            total = model(IMAGES)[model.maps[0]].square().sum()
        gradients.append(torch.autograd.grad(total, [*model.convs()][2][1].conv.weight)[0])
    assert (gradients[1] - gradients[0]).norm() < 0.1 * gradients[0].norm()


def test_distillation_wins_back_what_relu_cost(tiny_dataset, tmp_path):
    def block(graph, x):
        return graph.conv(graph.conv(x, kernel=3, act="silu"), act="silu")

    teacher, frames = lift(SPEC, built([block])), FrameSet(tiny_dataset, "train", SPEC.input)
    schedule = Schedule(1, 60, 4, crop=0, finish=0, mixed_precision=False)
    student = as_student(teacher, teacher, frames, schedule)
    assert_same(student, teacher.graph)
    tuned = fine_tuned(student := with_relu(student), teacher, frames, schedule, tmp_path / "state")
    inputs = teacher.tensors(to_feed([frame for frame, _ in frames]))
    with torch.no_grad():
        models = with_relu(teacher), lift(SPEC, tuned.to_onnx())
        before, after = (output_loss(x, x(**inputs), teacher, teacher(**inputs)) for x in models)
    assert after < before / 2


@pytest.fixture(scope="module")
def compressed(tiny_dataset, tmp_path_factory):
    """The original graph, and the folder that `compress` made of it with no training labels."""
    home = tmp_path_factory.mktemp("lifted")
    data = shutil.copytree(tiny_dataset.source.parent, home / "data")
    shutil.rmtree(data / "labels" / "train")
    blocks = Graph.split, _constant_term, _wide, Graph.attention
    original = built(blocks, classes=len(tiny_dataset.names))
    helper.set_model_props(original, {"stride": "4"})
    onnx.save(original, home / "x.onnx")
    spec = {"names": [*tiny_dataset.names], "resize": "stretch", "boxes": "xyxy"}
    (home / "spec.yaml").write_text(yaml.safe_dump(spec | {"image": {"scale": 1}}))
    steps = {"epochs": 1, "steps_per_epoch": 1, "batch": 2}
    recipe = {
        "rounds": 0,
        "long_round": True,
        "free_channels": False,
        "frontier": 1,
        "degraded_frames": 1,
    }
    # The weights are random, so any loss is allowed.
    recipe |= {"recovery": steps, "qat": steps, "budget": {"max_drop": 100}, "recoverable": 0}
    (home / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    import_detector(home / "x.onnx", home / "imported", home / "spec.yaml", None)
    with pytest.MonkeyPatch.context() as patch:
        # Launches would take all of so small a network's estimated time.
        patch.setitem(COST_MODELS, "tensorrt", replace(COST_MODELS["tensorrt"], launch_ms=0))
        options = {"recipe": home / "recipe.yaml", "target": "tensorrt"}
        api.compress(home / "imported", data, home / "out", **options)
    return original, home / "out"


def _wide(graph, x):
    """No branch, so only channel pruning makes it cheaper."""
    return graph.conv(graph.conv(x, outputs=64, kernel=3, act="silu"), inputs=64)


def test_it_is_quantized_alone_first_and_the_long_round_prunes_its_channels(compressed):
    steps = json.loads((compressed[1] / "ladder.json").read_bytes())["steps"]
    assert [(x["step"], x["kept"]) for x in steps[:2]] == [("fold", True), ("int8", False)]
    kept = list(dict.fromkeys(x["step"] for x in steps if x["kept"]))
    assert kept[:5] == ["fold", "branches", "channels", "recover", "int8"]


@pytest.mark.parametrize(("speedup", "tried"), [(0.9, False), (1.5, True)])
def test_no_time_goes_into_mending_an_int8_that_is_slower(speedup, tried):
    start, current = (
        SimpleNamespace(metrics=SimpleNamespace(speedup=each, breach=breach))
        for each, breach in ((1, None), (speedup, "over"))
    )
    (fallback,) = (x for x in int8_alone(CompressRecipe()) if x.name == "fallback")
    assert fallback.applies(None, SimpleNamespace(start=start, current=current, left_s=60)) == tried


def test_tensorrt_builds_the_result(compressed, monkeypatch):
    pytest.importorskip("tensorrt_rtx", reason="TensorRT for RTX is not installed")
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    out = compressed[1]
    for graph in Bundle(out / "bundle").graph("tensorrt"), (out / "model.onnx").read_bytes():
        assert build_plan(graph, BuildSettings(capabilities=(86,)))[1:4] == b"trt"


def test_the_plain_files_have_the_originals_ports_and_the_bundles_scores(compressed):
    original, out = compressed
    bundle = Bundle(out / "bundle")
    feed = to_feed(bundle.selftest_frames()[:1])
    wanted = open_session(bundle.graph("tensorrt"), integer_kernels=False).run(["scores"], feed)[0]
    for name, quantized in ("model.onnx", True), ("model-fp32.onnx", False):
        onnx.checker.check_model(plain := onnx.load(out / name), full_check=True)
        for part in "input", "output":
            assert getattr(plain.graph, part) == getattr(original.graph, part)
        assert plain.metadata_props == original.metadata_props
        kinds = {node.op_type for node in plain.graph.node}
        assert ("QuantizeLinear" in kinds, "Relu" in kinds) == (quantized, True)
        scores = open_session(plain.SerializeToString(), integer_kernels=False).run(
            ["scores"], feed
        )[0]
        np.testing.assert_allclose(scores.max(-1), wanted.max(-1), atol=0.03)
