import subprocess
import sys

from moh_ros.scratch import scratch_folder

KILLED = """
import os, pathlib, sys
from moh_ros.scratch import scratch_folder
with scratch_folder(pathlib.Path(sys.argv[1])) as folder:
    (folder / "weights").touch()
    os.kill(os.getpid(), 9)
"""


def test_a_killed_runs_folder_is_cleared_and_a_live_one_is_not(tmp_path):
    (tmp_path / "model").mkdir()
    with scratch_folder(tmp_path) as live:
        (live / "weights").touch()
        assert subprocess.run([sys.executable, "-c", KILLED, tmp_path]).returncode == -9
        assert len(list(tmp_path.iterdir())) == 3
        with scratch_folder(tmp_path) as new:
            assert set(tmp_path.iterdir()) == {tmp_path / "model", live, new}
    assert list(tmp_path.iterdir()) == [tmp_path / "model"]
