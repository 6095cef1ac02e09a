import cv2
import numpy as np
import pytest

from moh_ros.errors import MohError
from moh_ros.sim.kinematics import HOME
from moh_ros.sim.video import Frame, Plan, draw, write_video


@pytest.mark.parametrize("name", ["run.mp4", "run.gif"])
def test_a_video_shows_each_snapshot(world, tmp_path, name):
    snapshots = []
    for turn in (0, 0.4, 0.8):
        world.reset("pour_milk", 0, joints=HOME + turn * np.eye(8)[0])
        snapshots.append(Frame(world.snapshot()))
    write_video(snapshots, tmp_path / name, 10, (160, 100))
    video = cv2.VideoCapture(str(tmp_path / name))
    frames = np.array([video.read()[1] for _ in snapshots], dtype=int)
    assert frames.shape == (3, 100, 160, 3)
    assert not video.read()[0]
    assert ((np.abs(np.diff(frames, axis=0)) > 50).mean(axis=(1, 2, 3)) > 0.01).all()


def test_an_unknown_format_is_refused(world, tmp_path):
    with pytest.raises(MohError, match=r"\.mp4, \.gif"):
        write_video([Frame(world.snapshot())], tmp_path / "run.avi", 10)


def test_a_plan_is_drawn_in_the_colours_of_its_agreed_and_rejected_steps(world):
    path = np.linspace([0.4, -0.2, 0.2], [0.6, 0.2, 0.2], 13)
    pictures = draw([Frame(world.snapshot(), Plan(path, agreed)) for agreed in (2, 10)], (320, 200))
    few, many = (picture[40:].astype(int) for picture in pictures)  # Below the bar.
    change = (many - few)[(few != many).any(-1)]
    assert len(change) > 20 and change.mean(0)[1] > 0 > change.mean(0)[0]
