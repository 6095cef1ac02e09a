"""The policy and the arm in two network namespaces, joined by one cable and by nothing else."""

import os
import subprocess
import uuid

import pytest


def ip(text):
    subprocess.run(["ip", *text.split()], check=True, capture_output=True)


@pytest.fixture
def hosts():
    names = [f"moh{os.getpid()}{role}" for role in ("arm", "gpu")]
    try:
        ip(f"netns add {names[0]}")
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs iproute2 and the right to make network namespaces")
    try:
        ip(f"netns add {names[1]}")
        ip(f"-n {names[0]} link add cable type veth peer name cable netns {names[1]}")
        for number, name in enumerate(names, start=1):
            ip(f"-n {name} address add 10.77.0.{number}/24 dev cable")
            ip(f"-n {name} link set lo up")
            ip(f"-n {name} link set cable up")
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def test_a_cut_link_is_a_fault_and_a_restored_one_lets_the_next_episode_run(ros, hosts, bundle, tmp_path):
    def launch(host, *arguments):
        identity = tmp_path / host
        identity.write_text(uuid.uuid4().hex + "\n")
        # Fast DDS would take a short cut through shared memory between processes of one machine.
        script = (
            'mount -t tmpfs none /dev/shm && { [ ! -e /etc/machine-id ] || mount --bind "$0" /etc/machine-id; } && '
            'ROS_AUTOMATIC_DISCOVERY_RANGE=SUBNET ROS_LOCALHOST_ONLY=0 exec "$@"'
        )
        wrapper = ["ip", "netns", "exec", host, "sh", "-c", script, identity]
        return ros.run("-m", "moh_ros", "launch", "task:=pour_milk", *arguments, wrapper=wrapper)

    def states():
        return [line.partition("[moh_streamer]: ")[2] for line in arm.output().splitlines() if "[moh_streamer]" in line]

    arm = launch(hosts[0], "role:=arm")
    policy = launch(hosts[1], "role:=policy", f"model:={bundle}", "backend:=torch")
    ros.until(lambda: states() and states()[-1].startswith("running"))
    ip(f"-n {hosts[1]} link set cable down")
    ros.until(lambda: any(state.startswith("fault: no chunk from the policy") for state in states()))
    since = len(states())
    ros.spin(2.5)
    assert "running" not in states()[since:]
    ip(f"-n {hosts[1]} link set cable up")
    ros.until(lambda: states()[-1].startswith("running"))
    assert arm.poll() is None and policy.poll() is None
