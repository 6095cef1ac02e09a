"""What training learns of a rollout in which a person took over, from its bag and through `moh dataset`."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from moh_ros.control.robot import load_robot
from moh_ros.data import messages
from moh_ros.data.bag_source import BagSource
from moh_ros.data.bags.writer import BagWriter
from moh_ros.data.discovery import find_sources
from moh_ros.data.export import export_dataset
from moh_ros.errors import MohError
from moh_ros.policy.bundle import load_bundle
from moh_ros.policy.processor import Processor
from moh_ros.training.batches import BatchLoader, FrameLoader
from moh_ros.training.dataset import CacheFormat, load_dataset

ROBOT = load_robot("sim")
STATUS = "diagnostic_msgs/msg/DiagnosticStatus"
# Each phase has the streamer's state, its steps, and the way that joint 1 goes: only a person turns it up.
POLICY, TAKEOVER = [("running", 10, -1)], [("takeover", 4, 0), ("takeover", 12, 1), ("takeover", 5, 0)]
HANDED_BACK = [*TAKEOVER, ("waiting", 1, 0)]


def write(path, phases, outcome="", robot=ROBOT, blind=()):
    """The blue of a picture tells its step. The gripper is told to shut, and stalls on an object."""
    steps = [(state, way) for state, count, way in phases for _ in range(count)]
    pose = np.append(ROBOT.pose("home")[:7], 0)
    with BagWriter(path, robot.model_dump_json(), "wave") as bag:
        for step, (state, way) in enumerate(steps):
            now = (step + 1) * 50_000_000
            if not step or state != steps[step - 1][0]:
                fields = {"name": state, "level": 0, "message": "why", "hardware_id": "r", "values": []}
                bag.write("moh/status", now - 2, messages.build(STATUS, **fields))
            for camera in robot.cameras.values() if step not in blind else ():
                bag.write(camera.topic, now, messages.image(now, np.full((16, 16, 3), (0, 0, 3 * step), np.uint8)))
            pose[0] += 0.02 * way + 0.001 * (-1) ** step
            bag.write("joint_states", now, messages.joint_state(now, robot.joint_names, [*pose[:7], 0.02]))
            command = messages.joint_state(now, robot.joint_names, pose)
            command.header.frame_id = "leader" if state in ("takeover", "teleop") else "sent"
            bag.write("moh/command", now, command)
        if outcome:
            bag.write("moh/outcome", now, messages.text(outcome))
    return path


def load(path, cache):
    sources = find_sources([path])
    return load_dataset(sources, CacheFormat(sources[0].layout(), 16), cache, workers=1)


@pytest.mark.parametrize(
    ("phases", "outcome", "corrections"),
    [
        ([*HANDED_BACK, *POLICY, *HANDED_BACK, *POLICY, ("stopped", 2, 0)], "failure", 2),
        ([*HANDED_BACK, *POLICY, ("fault", 2, 0)], "failure", 1),
        ([*HANDED_BACK, *POLICY, *TAKEOVER, ("stopped", 2, 0)], "success", 2),
        ([*HANDED_BACK, *POLICY, *TAKEOVER, ("stopped", 2, 0)], "failure", 1),
        ([*HANDED_BACK, *POLICY, *TAKEOVER, ("emergency_stop", 2, 0)], "failure", 1),
    ],
    ids=["policy fails", "policy faults", "person succeeds", "person fails", "person is stopped"],
)
def test_only_the_persons_motion_is_learnt_also_through_a_dataset(tmp_path, phases, outcome, corrections):
    bag = write(tmp_path / "bag", [*POLICY, *phases], outcome)
    export_dataset([bag], tmp_path / "exported", workers=1)
    direct, exported = (load(path, tmp_path / "cache") for path in (bag, tmp_path / "exported"))
    assert np.diff(direct.starts).tolist() == [13] * corrections and direct.is_correction.all()
    assert direct.digest() == exported.digest() == load(bag, tmp_path / "cache").digest()
    steps = np.arange(len(direct))
    chunks, recorded = direct.chunks(steps, 30)
    known = direct.known(steps, recorded)
    assert (np.diff(chunks[..., 0])[known[:, 1:]] > 0.01).all() and known.sum() == corrections * sum(range(14))
    for dataset in (direct, exported):
        assert dataset.frames(steps[:13])[:, 0, 8, 8, 2] / 3 == pytest.approx(np.arange(12, 25), abs=0.7)
    by_person = np.array(pq.read_table(tmp_path / "exported/data")["intervention"])
    assert by_person.sum() == pytest.approx(sum(count for state, count, _ in phases if state == "takeover"), abs=1)


@pytest.mark.parametrize(
    ("phases", "reason"),
    [
        ([*TAKEOVER, ("fault", 2, 0)], r"its takeover ended in a fault \(why\)"),
        ([("takeover", 9, 0), *POLICY, ("stopped", 2, 0)], "no motion of theirs"),
    ],
)
def test_a_rollout_without_a_sound_correction_is_left_out(tmp_path, phases, reason):
    with pytest.raises(MohError, match=reason):
        load(write(tmp_path / "bag", [*POLICY, *phases], "success"), tmp_path / "cache")


@pytest.mark.parametrize("blind", [range(5, 20), range(60, 99)], ids=["before", "after"])
def test_a_camera_that_fails_the_policy_costs_no_correction(tmp_path, blind):
    phases = [*POLICY * 3, *HANDED_BACK, *POLICY * 3, ("fault", 2, 0)]
    dataset = load(write(tmp_path / "bag", phases, blind=blind), tmp_path / "cache")
    assert dataset.frames(np.arange(len(dataset)))[:, 0, 8, 8, 2].tolist() == list(range(96, 135, 3))


def test_a_demonstration_through_the_streamer_has_the_squeeze_and_not_the_homing(tmp_path):
    data = ROBOT.model_dump()
    data["groups"]["gripper"]["output"] = "gripper_command"
    phases = [("homing", 8, -1), ("teleop", 20, 1), ("homing", 8, -1)]
    source = BagSource(write(tmp_path / "bag", phases, robot=ROBOT.parse(data, "test")))
    episode = source.read(source.layout(), lambda _: None)
    assert episode.corrections is None and episode.by_person.all() and not episode.notes
    assert (episode.actions[:, 7] == 0).all() and (episode.states[:, 7] == 0.02).all()
    assert len(episode.actions) == 21 and (np.diff(episode.actions[:20, 0]) > 0).all()


def test_a_demonstration_that_a_fault_has_cut_short_is_left_out(tmp_path):
    with pytest.raises(MohError, match="had a fault"):
        load(write(tmp_path / "bag", [("teleop", 20, 1), ("fault", 8, 0)]), tmp_path / "cache")


def test_what_follows_a_correction_is_not_in_the_loss(tmp_path, tiny):
    dataset = load(write(tmp_path / "bag", [*POLICY, *TAKEOVER, ("stopped", 2, 0)], "success"), tmp_path / "cache")
    bundle, frames = load_bundle(tiny), FrameLoader(dataset, torch.device("cpu"), resident=False)
    batch = next(BatchLoader(frames, Processor(bundle), 1, slice(1), np.array([11]), 0, 0).starting_at(0))
    assert batch["known"].tolist() == [[True] * 2 + [False] * 4]
    outputs = []
    bundle.model.expert.action_out.register_forward_hook(lambda *call: outputs.append(call[2].requires_grad_()))
    [gradient] = torch.autograd.grad(bundle.model(**batch).total, outputs)
    by_step = bundle.model.expert.packing.by_step(gradient)[0, :, -1].abs().sum(-1)
    assert (by_step > 0).tolist() == batch["known"][0].tolist()
