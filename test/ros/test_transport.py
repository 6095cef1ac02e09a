import os
from pathlib import Path
from unittest.mock import patch

import pytest

from moh_ros.resources import shipped
from moh_ros.ros.main import PROFILE_VARIABLES, RANGE, use_transport_profile

OURS = str(shipped("config/fastdds.xml"))


@pytest.mark.parametrize(
    ("node", "environment", "profile", "discovery"),
    [
        ("moh_policy", {}, "fastdds", None),
        ("moh_policy", {"ROS_LOCALHOST_ONLY": "1"}, None, None),
        ("moh_streamer", {}, "fastdds_streamer", None),
        ("moh_streamer", {PROFILE_VARIABLES[0]: OURS}, "fastdds_streamer", None),
        ("moh_streamer", {RANGE: "LOCALHOST"}, "fastdds_streamer_localhost", "SYSTEM_DEFAULT"),
        ("moh_streamer", {RANGE: "LOCALHOST", "ROS_STATIC_PEERS": "gpu"}, "fastdds_streamer", "LOCALHOST"),
        ("moh_streamer", {RANGE: "LOCALHOST", PROFILE_VARIABLES[1]: "lab.xml"}, "lab", "LOCALHOST"),
    ],
)
def test_a_users_own_profile_and_range_of_discovery_hold(node, environment, profile, discovery):
    others = {name: value for name, value in os.environ.items() if not name.startswith(("ROS_", "FAST"))}
    with patch.dict(os.environ, others | environment, clear=True):
        use_transport_profile(node)
        assert [Path(os.environ[name]).stem for name in PROFILE_VARIABLES if name in os.environ] == [profile] * bool(
            profile
        )
        assert os.environ.get(RANGE) == discovery
