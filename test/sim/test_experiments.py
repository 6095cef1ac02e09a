import runpy
from pathlib import Path

from moh_ros.sim.scores import Outcome, score

experiments = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "experiments.py"))


def test_the_table_pools_tasks_and_seeds():
    def seed(successes):
        return score([Outcome(index < successes, chunks=[(0, 1, 5)] * 2) for index in range(10)], "ab")

    first, second = experiments["table"]({"A": [seed(9), seed(6)], "B": [seed(9), seed(4)]}).splitlines()[2:]
    assert first == "| A | 5.0 | 2.0 | 90, 60 | 75.0 (53.1 to 88.8) |  |"
    assert "| -10.0 (" in second
