import subprocess
import sys

import numpy as np
import pytest
from plotly.graph_objects import Figure

from moh_ros.control.messages import GuardAction, GuardEvent
from moh_ros.data import messages
from moh_ros.errors import MohError
from moh_ros.report import downsampling, page


def test_a_rollout_is_summed_up(rollout, page_of):
    found = page_of(rollout.write())
    for text in ("pour", "success", "12 chunks", f"a chunk{np.mean(rollout.cuts):.1f}", "12.0 ms", "Pace100%", "0.020"):
        assert text in found.text
    assert "replays the 12 recorded chunks" in found.text
    assert [f"{np.mean(rollout.cuts):.1f}"] == [row[1] for row in found.tables["ratio-table"] if "in force" in row[0]]
    _, _, cells, cut, *_ = found.data["timeline"]["data"]
    for column, steps in enumerate(rollout.cuts):
        levels = [row[column] for row in cells["z"]]
        assert max(levels[5:steps], default=0) <= 1 and (steps == 15 or levels[steps] >= 1)
        assert cut["y"][2 * column : 2 * column + 2] == [steps + 0.5] * 2
    for name in ("timeline", "gate", "ratios"):
        Figure(found.data[name])  # Refuses what Plotly does not know.


def test_each_action_of_the_guard_is_listed(rollout, page_of):
    for seconds, action in (2, GuardAction.MOVED), (2.5, GuardAction.MOVED), (3, GuardAction.ENDED):
        fields = {"level": 0, "name": action.value, "hardware_id": "r", "values": []}
        text = str(GuardEvent(action, "hand", "<table>"))
        rollout.add(
            "moh/guard", seconds, messages.build("diagnostic_msgs/msg/DiagnosticStatus", message=text, **fields)
        )
    rows = page_of(rollout.write()).tables["guard"][1:]
    assert [(row[0], row[2]) for row in rows] == [("2.00 s", "moved"), ("2.50 s", "moved"), ("3.00 s", "ended")]
    assert rows[2][3] == "the guard ended the path before hand meets <table>"


def test_holds_warnings_and_changes_are_listed_once(rollout, page_of):
    for tick in range(4):
        rollout.status(2 + tick / 4, "waiting", f"camera top has been silent for {0.5 + tick / 4:.2f} s")
        rollout.diagnose(2 + tick / 4, "moh_streamer", "waiting: camera top", 1)
        rollout.diagnose(4 + tick / 2, "moh_streamer", f"running: stop-and-go: {tick} steps", int(tick < 3))
    rollout.status(3, "running")
    rollout.tune(4, ratio=1.4).set(4.001, "/moh_policy", "consensus.ratio", 1.4)
    rollout.set(4.5, "/moh_streamer", "speed_scale", 0.5)
    rollout.set(5, "/moh_streamer", "speed_scale", 0.25)
    rollout.add("moh/task", 5.5, messages.text("stir"))
    tables = page_of(rollout.write()).tables
    assert tables["holds"][1:] == [
        ["2.00 s", "1.00 s", "waiting", "camera top has been silent for 0.50 s"],
    ]
    assert tables["warnings"][1:] == [["4.00 s", "1.50 s", "moh_streamer", "running: stop-and-go: 0 steps"]]
    assert tables["changes"][1:] == [
        ["4.00 s", "moh_policy", "consensus.ratio", "1.1", "1.4"],
        ["4.50 s", "moh_streamer", "speed_scale", "", "0.5"],
        ["5.00 s", "moh_streamer", "speed_scale", "0.5", "0.25"],
        ["5.50 s", "moh_policy", "task", "pour", "stir"],
    ]


def test_a_demonstration_has_frames_and_joints(script, page_of):
    found = page_of(script().move(1).write())
    assert "no chunks" in found.text and not found.tables and len(found.data["films"][0]["frames"]) >= 10
    assert [trace.get("name") for trace in found.data["timeline"]["data"][2:]] == ["commanded", "measured"] * 2


def test_recorded_text_stays_text_and_nothing_is_fetched(marked_up, markup, page_of):
    found = page_of(marked_up)
    assert found.text.count(markup) == 12 and found.data["states"][0]["reason"] == markup
    assert [tag for tag, _ in found.tags if tag in ("u", "script")] == ["script"] * 3
    links = [value for _, attributes in found.tags for key, value in attributes.items() if key in ("src", "href")]
    assert all(link.startswith("data:") for link in links)


def test_a_page_is_bounded_and_still_covers_a_long_bag(script, page_of, monkeypatch):
    monkeypatch.setattr(page, "MAX_CHUNKS", 20)
    monkeypatch.setattr(page, "MAX_ROWS", 10)
    bag = script(task="pour " * 10**5).move(200, rate=20).tune(0)
    bag.infer(0.1, 200)
    for second in range(100):
        bag.status(second, "running" if second % 2 else "waiting")
    found = page_of(bag.write())
    times = [time for time, _ in found.data["films"][0]["frames"]]
    assert downsampling.MAX_FRAMES / 2 <= len(times) <= downsampling.MAX_FRAMES and np.diff([0, *times, 200]).max() < 1
    assert len(found.data["timeline"]["data"][-1]["x"]) <= downsampling.MAX_POINTS
    assert len(found.data["chunks"]) == 20 and "replays the 200 recorded chunks" in found.text
    assert len(found.tables["holds"]) == 11 and "The first 10 of 49" in found.text and len(found.text) < 10_000


def test_only_a_report_is_overwritten(rollout, tmp_path):
    bag, out = rollout.write(), tmp_path / "new" / "page.html"
    assert page.write_report(bag, out) == page.write_report(bag, out) and list(out.parent.iterdir()) == [out]
    out.write_text("<!doctype html>\n<p>mine")
    (tmp_path / "link.html").symlink_to(out)
    for taken in (out, tmp_path / "link.html", bag, bag / "metadata.yaml"):
        with pytest.raises(MohError, match="is no report"):
            page.write_report(bag, taken)
    assert out.read_text().endswith("mine")


def test_the_command_needs_neither_torch_nor_ros(rollout, tmp_path):
    program = "import sys; sys.modules.update(torch=None, rclpy=None); from moh_ros.cli.main import main; main()"
    command = [sys.executable, "-c", program, "report", str(rollout.write("a.b"))]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "a.b.html\n" and (tmp_path / "a.b.html").is_file()
