import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

from moh_ros.backends.base import BackendConfig, TorchBackend
from moh_ros.backends.verify import probe
from moh_ros.errors import MohError
from moh_ros.model.attention import Packing
from moh_ros.model.config import PRESETS, preset
from moh_ros.model.loss import LossOptions, moh_loss
from moh_ros.model.model import MohModel, empty_model, random_model
from moh_ros.model.sampler import Sampler

TINY = {
    "vision": {"kind": "siglip", "width": 32, "depth": 1, "mlp_width": 32, "image_size": 28},
    "backbone": {"width": 32, "depth": 2, "mlp_width": 48},
    "expert": {"width": 16, "depth": 2, "mlp_width": 32},
    "heads": 2,
    "head_dim": 8,
    "vocabulary": 20,
    "horizons": (2, 5, 9),
}
kinds = pytest.mark.parametrize("kind", ["pi05", "pi0", "pireg"])


def batch(model_config, size, tokens=1):
    side = model_config.vision.image_size
    return (
        torch.randint(0, 256, (size, 2, side, side, 3)),
        torch.randint(0, model_config.vocabulary, (size, tokens)),
        torch.randint(1, tokens + 1, (size,)),
        torch.randn(size, model_config.action_dim),
        torch.randn(size, model_config.chunk_steps, model_config.action_dim),
    )


@kinds
def test_full_size_presets_have_three_billion_weights(kind):
    assert 3.0e9 < sum(weight.numel() for weight in empty_model(PRESETS[kind]).parameters()) < 3.4e9


@kinds
def test_packed_horizons_equal_padded_ones(kind, monkeypatch):
    config = BackendConfig(random_model(preset(kind, **TINY)), cameras=2, cache=None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    padded = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/baselines.py"))["Padded"]
    inputs = probe(config)
    for got, wanted in zip(TorchBackend(config).run(inputs), padded(config, inputs).run(inputs), strict=True):
        np.testing.assert_allclose(got, wanted, atol=2e-5)


@kinds
@torch.no_grad()
def test_each_observation_of_a_batch_is_as_it_is_alone_and_unpadded(kind):
    model = random_model(preset(kind, **TINY))
    pixels, tokens, counts, state, noise = batch(model.config, 3, tokens=7)
    sampler = Sampler(model)
    together = sampler(pixels, model.embedding(tokens), counts, state, noise).fused
    for i, count in enumerate(counts):
        alone = sampler(pixels[[i]], model.embedding(tokens[[i], :count]), counts[[i]], state[[i]], noise[[i]])
        torch.testing.assert_close(alone.fused[0], together[i], atol=2e-5, rtol=0)


@pytest.mark.parametrize("options", [{}, {"head": "flow"}, {"head": "flow", "flow_time": "token", "gate": False}])
def test_every_weight_gets_a_gradient(options):
    model = MohModel(preset("small", **options))
    model(*batch(model.config, 2)).total.backward()
    assert [name for name, weight in model.named_parameters() if weight.grad is None] == []


def test_the_loss_has_its_three_parts():
    """Two horizons that are off by 1 and by 3, with a gate of 1/4 and 3/4 where both are active."""
    predictions = torch.tensor([1.0, 3.0]).expand(1, 4, 2)[..., None]
    logits = torch.tensor([1.0, 3.0]).log().expand(1, 4, 2)
    loss = moh_loss(predictions, logits, torch.zeros(1, 4, 1), Packing((2, 4), 0).active, 2, LossOptions())
    mix, individual, balance = (2.5**2 + 3**2) / 2, 1 + 9, 0.125 / 0.5**2
    assert [term.item() for term in loss] == pytest.approx(
        [mix + individual + balance / 1000, mix, individual, balance]
    )


@pytest.mark.parametrize("horizons", [(), (3, 3), (6, 3), (0, 3), (5000,)])
def test_wrong_horizons_are_refused(horizons):
    with pytest.raises(MohError, match="horizons"):
        preset("small", horizons=horizons)
