"""Our model against the outputs of the MoH authors' code."""

import numpy as np
import pytest
import torch

from moh_ros import consensus_steps, load_policy


def test_outputs_match_on_the_same_pixels(golden):
    policy = load_policy(golden.bundle, "torch")
    chunk = golden.predict(policy)
    inputs = policy.processor.encode(golden.images, golden.expected["state"], golden.prompt)
    assert inputs.tokens == golden.expected["tokens"].tolist()
    for name in golden.expected.keys() & vars(chunk).keys():
        np.testing.assert_allclose(getattr(chunk, name), golden.expected[name], atol=1e-4, rtol=0, err_msg=name)
    for rule in getattr(golden, "consensus", []):
        settings = {name: value for name, value in rule.items() if name != "steps"}
        assert consensus_steps(chunk.disagreement, policy.horizons, **settings) == rule["steps"]


def test_actions_match_from_raw_frames(golden):
    chunk = golden.predict(load_policy(golden.bundle, "torch"), golden.images)
    np.testing.assert_allclose(chunk.actions, golden.expected["actions"], atol=3e-3, rtol=0)


def test_loss_terms_match(golden):
    if not hasattr(golden, "loss"):
        pytest.skip("this case has no gate")
    policy = load_policy(golden.bundle, "torch")
    inputs = policy.processor.encode(golden.resized, golden.expected["state"], golden.prompt)
    batch = [torch.tensor(np.stack([x, x])) for x in (inputs.pixels, inputs.tokens, len(inputs.tokens), inputs.state)]
    train = {name[6:]: torch.tensor(array) for name, array in golden.expected.items() if name.startswith("train_")}
    loss = policy.backend_config.model(*batch, train.pop("targets"), **train)
    assert {name: term.item() for name, term in loss._asdict().items()} == pytest.approx(
        golden.loss, rel=1e-3, abs=1e-7
    )
    assert loss.total.item() == pytest.approx(golden.loss["total"], abs=1e-4)
