import json
from types import SimpleNamespace

import cv2
import pytest
from sensor_msgs.msg import Image
from std_msgs.msg import Float64MultiArray

from moh_ros.policy.deployment import Deployment
from moh_ros.ros.doctor import Doctor
from moh_ros.ros.policy.sensors import TopicStatistics


def test_the_simulator_passes(ros, bundle, tmp_path):
    ros.spawn("moh_sim", {"role": "teleop", "task": "pour_milk"})
    ros.says("moh_sim", "teleoperation")
    commands = ros.collect(Float64MultiArray, "arm_controller/commands")
    doctor = ros.run("-m", "moh_ros", "doctor", "--model", bundle, "--backend", "torch", "--json", "--seconds", 3)
    ros.until(lambda: doctor.poll() is not None)
    assert doctor.returncode == 0 and not commands, doctor.output()
    subjects = {finding["subject"] for finding in json.loads(doctor.output()[doctor.output().index("[\n") :])}
    assert subjects >= {"camera scene", "joints", "controller arm", "state", "back end"}
    [picture] = tmp_path.glob("doctor-*.png")
    size = Deployment("sim", bundle).model.manifest.model.vision.image_size
    assert cv2.imread(str(picture)).shape == (size, 2 * size, 3)


def test_each_fault_is_named_with_its_fix(ros, bundle, make_sensors, tmp_path):
    sensors = make_sensors()
    doctor = ros.add(Doctor, Deployment("sim", bundle))

    def finds(*expected):
        def matched():
            (tmp_path / "seen.png").unlink(missing_ok=True)
            ros.spin(0.3)
            faults = [f"{f.text} / {f.fix}" for f in doctor.examine("torch", "bf16", tmp_path / "seen.png") if f.fix]
            return all(any(text in fault for fault in faults) for text in expected)

        ros.until(matched)

    sensors.pose["joint1"] = 90.0
    sensors.spoil["scene"] = lambda image: setattr(image.header.stamp, "sec", image.header.stamp.sec - 30)
    sensors.spoil["wrist"] = lambda image: setattr(image, "data", bytes(len(image.data)))
    finds("s behind those of the joint states / clear its backlog", "shows one colour only / check its lens cap")
    sensors.spoil.clear()
    finds(
        "out of its range of -2.8973 to 2.8973",
        "around 0 in the training data",
        "is simulated, but sensors publishes /joint_states",
    )

    sensors.pose["finger"] = sensors.pose.pop("gripper")
    sensors.spoil["scene"] = lambda image: setattr(image, "encoding", "16UC1")
    sensors.node.destroy_publisher(sensors.cameras.pop("wrist"))
    ros.probe.create_publisher(Image, "camera/hand/image_raw", 1)
    finds(
        "the position of gripper has been silent",
        "joint7, finger",
        "unknown image encoding '16UC1'",
        "nothing publishes /camera/wrist/image_raw / name one of these in the robot file: /camera/hand",
        "nothing takes forward_position commands on /arm_controller/commands",
    )


@pytest.mark.parametrize(("kept", "lost"), [([0, 1, 2, 3, 4], 0), ([0, 1, 2, 3], 0.2), ([0, 1], 0.6)])
def test_lost_frames_are_counted_from_the_stamps(kept, lost):
    arrivals = TopicStatistics()
    for frame in (5 * block + offset for block in range(20) for offset in kept):
        arrivals.add(SimpleNamespace(header=SimpleNamespace(stamp=SimpleNamespace(sec=1, nanosec=frame * 10**6))))
    assert arrivals.lost == pytest.approx(lost, abs=0.02)
