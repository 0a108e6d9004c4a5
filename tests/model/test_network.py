import pytest
import torch

from dmcep.model.architecture import Architecture, ModelSpec
from dmcep.model.checkpoint import load_checkpoint, save_checkpoint
from dmcep.model.counting import count_work, gflops
from dmcep.model.dwmff import Dwmff
from dmcep.model.fold import folded
from dmcep.model.head import BINS, FIRST_BIN, cell_grid, decode_boxes
from dmcep.model.network import Dmcep
from dmcep.model.smcfa import Smcfa
from dmcep.vision.spec import DepthSpec, InputSpec


def build(side=64, **architecture):
    spec = InputSpec(side, side, 1, DepthSpec("uint16", 1.0))
    return Dmcep(ModelSpec(tuple("abcdefghijklm"), spec, Architecture(**architecture))).eval()


def test_the_network_costs_what_the_papers_layers_add_up_to():
    with torch.device("meta"):
        model, quarter = build(640), build(640, width=0.25)
    work = count_work(model.to_empty(device="cpu").eval())
    assert sum(weight.numel() for weight in quarter.parameters()) == pytest.approx(9.1e6, rel=0.01)
    # Equation 4 at P3: a 3x3 convolution from 1024 to 512 channels on 80x80 cells.
    assert work["dwmff.0.weights.mix"].multiplications == 9 * 1024 * 512 * 80 * 80


def test_the_demo_checkpoint_is_the_whole_architecture(model):
    assert model.spec.architecture == Architecture(width=0.25)
    assert gflops(model) == gflops(build(320, width=0.25))


@pytest.mark.parametrize(
    "switches",
    [{}, {"streams": ("image",)}, {"streams": ("depth",)}, {"fusion": "concat"}, {"smcfa": ()}],
)
def test_each_switch_survives_a_checkpoint(switches, tmp_path):
    model, inputs = (
        build(width=1 / 32, **switches),
        (torch.rand(2, 1, 64, 64), torch.rand(2, 2, 64, 64)),
    )
    save_checkpoint(model, tmp_path / "m.safetensors")
    again = load_checkpoint(tmp_path / "m.safetensors")
    assert again.spec == model.spec
    assert model(*inputs).classes.shape == (2, 8 * 8 + 4 * 4 + 2 * 2, 13)
    torch.testing.assert_close(again(*inputs), model(*inputs), rtol=0, atol=0)


def test_smcfa_is_equation_11():
    block, x = Smcfa(8, (3, 5, 7)).eval(), torch.randn(1, 8, 9, 9)
    k3, k5, k7, side = (block.units[name] for name in ("k3", "k5", "k7", "side"))
    assert [unit[0].conv.kernel_size[0] for unit in (k3, k5, k7, side)] == [3, 5, 7, 5]
    torch.testing.assert_close(block(x), x + k3(x) + side(x) + k7(k5(k3(x))))


def test_dwmff_weighs_each_image_on_its_own():
    block, image, depth = Dwmff(8).eval(), torch.randn(2, 8, 5, 5), torch.randn(2, 8, 5, 5)
    weights = block.weights(image, depth)
    assert weights.shape == (2, 2, 1, 1)
    torch.testing.assert_close(block(image, depth)[1, 8:], weights[1, 1] * block.depth(depth)[1])


def test_decoding_a_worked_example():
    sides = torch.full((4, BINS), -99.0)
    sides[range(4), [distance - FIRST_BIN for distance in (1, 0, 2, 3)]] = 0
    cell = cell_grid(64, 64)[8 + 2]  # Row 1, column 2 at stride 8: centre (20, 12).
    assert decode_boxes(sides.flatten(), cell).tolist() == [12, 12, 36, 36]


@torch.no_grad()
def test_folding_changes_nothing(model):
    inputs = 255 * torch.rand(1, 1, 64, 64), torch.rand(1, 2, 64, 64)
    flat = folded(model)
    assert not any(isinstance(each, torch.nn.BatchNorm2d) for each in flat.modules())
    torch.testing.assert_close(flat(*inputs), model(*inputs), atol=1e-3, rtol=1e-3)
