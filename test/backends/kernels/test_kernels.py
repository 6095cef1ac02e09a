"""Each kernel against its torch operation: on the GPU if there is one, and else in Triton's interpreter."""

import random
from functools import partial

import pytest
import torch

pytest.importorskip("triton")

from moh_ros.backends.choice import open_backend
from moh_ros.backends.kernels import ops as kernel_ops
from moh_ros.backends.kernels.ops import FusedOps, fused_sampler
from moh_ros.backends.kernels.target import CUBLAS, GpuTarget, Tile
from moh_ros.model.config import ModelConfig
from moh_ros.model.model import random_model
from moh_ros.model.ops import Norm, Ops
from moh_ros.model.sampler import Sampler

GPU = torch.cuda.is_available()
DEVICE, DTYPE = ("cuda", torch.bfloat16) if GPU else ("cpu", torch.float16)  # The interpreter has no bfloat16.
TOLERANCE = 0.02 if GPU else 0.003


class RandomTiles(GpuTarget):
    """Takes any valid tile, so that no result can depend on the tuned ones."""

    def __init__(self, draw):
        super().__init__(GpuTarget.current().capability if GPU else 80, 132)
        self.draw = draw

    def choose(self, shape, rows, usual):
        pick = self.draw.choice
        if shape.startswith("attention"):
            return Tile(64, pick([16, 64]), pick([32, 64]), pick([1, 2, 3]), stages=2, extra=pick([0, 16]), ahead=1)
        if shape.endswith("32-bit"):
            return usual
        tile = Tile(64, 64, pick([32, 64]), pick([1, 3]), extra=pick([0, 64]), tma=pick([False, True]))
        return pick([tile, tile._replace(ahead=1), CUBLAS._replace(split=pick([1, 2]))])


class Case:
    """A model of random shape, with the reference operations and the fused ones."""

    def __init__(self, seed, fp8=False, **options):
        draw = random.Random(seed)
        torch.manual_seed(seed)

        def stack(depth):
            return {"width": 16 * draw.randint(2, 7), "depth": depth, "mlp_width": 16 * draw.randint(2, 9)}

        depth = options.pop("depth", 2)
        sizes = {
            "vision": stack(1) | {"kind": "siglip", "image_size": 42, "heads": draw.choice([2, 4])},
            "backbone": stack(depth),
            "expert": stack(depth),
            "heads": draw.choice([1, 3, 8]),
            "head_dim": draw.choice([16, 48]),
            "vocabulary": 9,
            "action_dim": draw.choice([7, 32]),
            "horizons": sorted(draw.sample(range(1, 16), draw.randint(1, 4))),
            "state_token": draw.random() < 0.5,
            "denoising_steps": 2,
        }
        self.config = ModelConfig(**sizes | options)
        self.model = random_model(self.config, seed)
        names = [name for name, _ in self.model.named_modules() if name.startswith(("expert.stack", "backbone.stack"))]
        ranges = dict.fromkeys([*names, "backbone.last"], 8.0) if fp8 else {}
        self.fused = fused_sampler(self.model, ranges, RandomTiles(draw), DEVICE, DTYPE)
        self.cameras, self.bucket = draw.randint(1, 4), draw.randint(1, 40)
        self.length = torch.tensor([draw.randint(1, self.bucket)])

    def contexts(self, sampler, device):
        prefix = sampler.backbone.rope.prefix_context(self.bucket, self.length.to(device))
        return prefix, sampler.backbone.rope.action_context(prefix, sampler.expert.packing)


def near(got, wanted, tolerance=TOLERANCE):
    assert got.shape == wanted.shape
    assert (got.float().cpu() - wanted).norm() <= tolerance * wanted.norm() + 1e-6


def low(tensor):
    return tensor.to(DEVICE, DTYPE)


@pytest.fixture(params=range(4))
def case(request):
    return Case(request.param)


def test_qkv_rope_and_attention(case):
    """Tested together, as the fused keys and queries are interleaved."""
    first, second = case.model.backbone.stack.layers[0], case.model.expert.stack.layers[0]
    text = torch.randn(1, case.bucket, case.config.backbone.width)
    actions = 3 * torch.randn(1, len(case.model.expert.packing.positions), case.config.expert.width)

    def run(ops, contexts, place):
        qkv = ops.qkv_rope(place(3 * text), first.qkv, contexts[0])
        cache = qkv[..., -2 * case.config.head_dim :]
        own = ops.qkv_rope(place(actions), second.qkv, contexts[1])
        return ops.attend(qkv, contexts[0], None, first.out), ops.attend(own, contexts[1], cache, second.out)

    got = run(case.fused.ops, case.contexts(case.fused, DEVICE), low)
    for fused, plain in zip(got, run(Ops(), case.contexts(case.model, "cpu"), torch.clone), strict=True):
        near(fused, plain)


def test_attention_within_images(case):
    layer, size = case.model.backbone.vision.stack.layers[0], case.config.vision
    h = 3 * torch.randn(case.cameras, 37, size.width)
    near(case.fused.ops.attend_patches(low(h), layer.qkv, size.heads), Ops().attend_patches(h, layer.qkv, size.heads))


@pytest.mark.parametrize("gated", [True, False])
def test_mlp_up(case, gated):
    layer = (case.model.expert if gated else case.model.backbone.vision).stack.layers[0]
    h = 3 * torch.randn(1, 130 + case.bucket, layer.up.in_features)
    near(case.fused.ops.mlp_up(low(h), layer.up, gated), Ops().mlp_up(h, layer.up, gated))


@pytest.mark.parametrize("adaptive", [True, False])
def test_add_and_norm(case, adaptive):
    down = (case.model.expert if adaptive else case.model.backbone.vision).stack.layers[0].down
    x, branch = torch.randn(1, case.bucket, down.out_features), torch.randn(1, case.bucket, down.in_features)

    def run(ops, branch, x, gain, shift, gate):
        return ops.add_and_norm(x, branch, down, gate if adaptive else None, Norm(gain, shift, centred=not adaptive))

    tensors = [x, *torch.randn(3, down.out_features)]
    got = run(case.fused.ops, low(branch), *(tensor.to(DEVICE) for tensor in tensors))
    for fused, plain in zip(got, run(Ops(), branch, *tensors), strict=True):
        near(fused, plain)


def test_mixing(case):
    plain = Sampler(case.model)
    h = 3 * torch.randn(1, len(plain.expert.packing.positions), case.config.expert.width)
    got = case.fused.ops.mix(h.to(DEVICE), case.fused.readout, case.fused.expert.packing)
    for fused, wanted in zip(got, Ops().mix(h, plain.readout, plain.expert.packing), strict=True):
        near(fused, wanted.detach())


@pytest.mark.parametrize(
    ("seed", "options"),
    [(10, {}), (11, {"flow_time": "token"}), (12, {"head": "regression", "depth": 1}), (13, {"fp8": True})],
)
@torch.no_grad()
def test_whole_model(seed, options):
    case = Case(seed, **options)
    model_config = case.config
    inputs = (
        torch.randint(0, 256, (1, case.cameras, 42, 42, 3), dtype=torch.uint8),
        torch.randn(1, case.bucket, model_config.backbone.width),
        case.length,
        torch.randn(1, model_config.action_dim),
        torch.randn(1, model_config.chunk_steps, model_config.action_dim),
    )
    got, wanted = case.fused(*(tensor.to(DEVICE) for tensor in inputs)), Sampler(case.model)(*inputs)
    for name in ("fused", "gate_weights"):
        near(getattr(got, name), getattr(wanted, name), 0.08 if options.get("fp8") else TOLERANCE)


def test_the_back_end_passes_its_check_with_the_kernels(tiny_config, cuda_on_the_cpu, pretend_gpu, monkeypatch):
    config = tiny_config("pi05", 2, horizons=(2, 5), denoising_steps=1, max_prompt_tokens=20)
    pretend_gpu()
    monkeypatch.setattr(GpuTarget, "current", lambda: GpuTarget(80, 1))
    monkeypatch.setattr(kernel_ops, "fused_sampler", partial(fused_sampler, device=DEVICE, dtype=DTYPE))
    assert isinstance(open_backend("cuda", config).sampler.ops, FusedOps)
