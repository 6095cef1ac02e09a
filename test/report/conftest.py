"""Bags of a made-up rollout, in which every figure is known, and a reader of their pages."""

import itertools
import json
from html.parser import HTMLParser

import numpy as np
import pytest

from moh_ros.control.messages import Request
from moh_ros.control.robot import Robot
from moh_ros.data import messages
from moh_ros.data.bags.writer import BagWriter
from moh_ros.data.labels import add_label
from moh_ros.data.messages import build
from moh_ros.policy.consensus import Consensus
from moh_ros.protocol import format_token
from moh_ros.report.page import write_report

START = 1_700_000_000 * 10**9
HORIZONS = (3, 6, 9, 12, 15, 18, 21, 24, 27, 30)
LIMITS = {"min": -10, "max": 10, "velocity": 2, "acceleration": 10, "jerk": 100}


def ns(seconds):
    return START + round(seconds * 1e9)


def array(values, label):
    sizes = [build("std_msgs/msg/MultiArrayDimension", label=label, size=size, stride=0) for size in values.shape]
    message = messages.command(values.ravel())
    message.layout.dim = sizes
    return message


def diagnostic(name, text="", level=0, **values):
    pairs = [build("diagnostic_msgs/msg/KeyValue", key=key, value=str(value)) for key, value in values.items()]
    fields = {"level": level, "name": name, "message": text, "hardware_id": "r", "values": pairs}
    return build("diagnostic_msgs/msg/DiagnosticStatus", **fields)


class Script:
    """The messages of a bag. Joint `a` is commanded to the time in seconds, and measured 0.02 behind."""

    def __init__(self, folder, task="pour", joint="a", camera="top", output="forward_position"):
        arm = {"controller": "arm", "output": output, "joints": {joint: LIMITS}}
        hand = {"controller": "hand", "output": "forward_position", "gripper": True, "joints": {"grip": LIMITS}}
        robot = {"name": "bench", "cameras": {camera: {"topic": "image"}}, "groups": {"arm": arm, "hand": hand}}
        self.robot, self.folder, self.task = Robot.parse(robot, "test"), folder, task
        self.log, self.cuts, self.disagreements = [], [], []
        self.consensus, self._step = Consensus(), 0.0

    def add(self, topic, seconds, message):
        self.log.append((topic, ns(seconds), message))

    def drop(self, topic, start=-1e6, end=1e6):
        self.log = [entry for entry in self.log if entry[0] != topic or not ns(start) <= entry[1] < ns(end)]

    def move(self, seconds, rate=50):
        for tick in range(round(seconds * rate) + 1):
            now = tick / rate
            self.add("joint_states", now, messages.joint_state(ns(now), self.robot.joint_names[::-1], [1, now - 0.02]))
            self.add("arm/commands", now, messages.command([now]))
            self.add("hand/commands", now, messages.command([0]))
            if tick % 2 == 0:
                self.add("image", now, messages.image(ns(now), np.full((8, 12, 3), (200, 0, 0), np.uint8)))
        return self

    def tune(self, seconds, model="m", **settings):
        self.consensus = Consensus(**settings)
        info = {"model": model, "horizons": HORIZONS, "consensus": self.consensus.model_dump()}
        self.add("moh/info", seconds, messages.text(json.dumps(info)))
        return self

    def status(self, seconds, state, reason=""):
        self.add("moh/status", seconds, diagnostic(state, reason))

    def diagnose(self, seconds, node, text, level):
        fields = {"header": messages.header(ns(seconds)), "status": [diagnostic(node, text, level)]}
        self.add("/diagnostics", seconds, build("diagnostic_msgs/msg/DiagnosticArray", **fields))

    def set(self, seconds, node, name, value):
        fields = dict.fromkeys(("bool_value", "integer_value", "double_value"), 0) | {"string_value": ""}
        kinds = {"byte": np.uint8, "bool": bool, "integer": np.int64, "double": float}
        fields |= {f"{kind}_array_value": np.empty(0, dtype) for kind, dtype in kinds.items()}
        fields |= {"type": 4, "string_value": value} if isinstance(value, str) else {"type": 3, "double_value": value}
        content = build("rcl_interfaces/msg/ParameterValue", string_array_value=[], **fields)
        changed = [build("rcl_interfaces/msg/Parameter", name=name, value=content)]
        lists = {"new_parameters": [], "changed_parameters": changed, "deleted_parameters": []}
        event = build("rcl_interfaces/msg/ParameterEvent", stamp=messages.header(0).stamp, node=node, **lists)
        self.add("/parameter_events", seconds, event)

    def infer(self, now, count, tokens=True, tilt=0.0):
        """Chunks at 20 steps a second, each asked for one step early. Returns when the next would come.

        Without `tokens`, only the chunk and `moh/inference` carry one, as in older bags. The longest horizon has
        `tilt` more weight than the shortest, as a share of that.
        """
        for _ in range(count):
            serial = len(self.cuts) + 1
            disagreement = 1 + np.arange(30) * np.random.default_rng(serial).uniform(0, 0.08)
            steps, threshold = self.consensus.cut(disagreement, HORIZONS)
            header = messages.header(ns(now - 0.03), format_token(Request("r", serial, self._step, 100 + now)))
            points = [self.point([0, 0], (step + 1) / 20) for step in range(steps)]
            gate = (np.arange(30)[:, None] < HORIZONS) * np.linspace(1, 1 + tilt, len(HORIZONS))
            label, extra = (f"step {header.frame_id}", {"threshold": threshold}) if tokens else ("step", {})
            report = [diagnostic("inference", model_ms=10, latency_ms=12, **extra)]
            parts = {
                "chunk": self.trajectory(header, self.robot.joint_names, points),
                "disagreement": array(disagreement, label),
                "threshold": build("std_msgs/msg/Float64", data=threshold),
                "gate_weights": array(gate / gate.sum(1, keepdims=True), label),
                "inference": build("diagnostic_msgs/msg/DiagnosticArray", header=header, status=report),
            }
            for order, (name, message) in enumerate(parts.items()):
                self.add(f"moh/{name}", now + order * 1e-4, message)
            self.cuts.append(steps)
            self.disagreements.append(disagreement)
            now, self._step = now + (steps - 1) / 20, self._step + steps - 1
        return now

    @staticmethod
    def point(positions, seconds):
        sec, nanosec = divmod(round(seconds * 1e9), 10**9)
        fields = dict.fromkeys(("velocities", "accelerations", "effort"), np.empty(0))
        fields["time_from_start"] = build("builtin_interfaces/msg/Duration", sec=sec, nanosec=nanosec)
        return build("trajectory_msgs/msg/JointTrajectoryPoint", positions=np.array(positions, float), **fields)

    @staticmethod
    def trajectory(header, names, points):
        return build("trajectory_msgs/msg/JointTrajectory", header=header, joint_names=list(names), points=points)

    def entries(self):
        return sorted(self.log, key=lambda entry: entry[1])

    def write(self, name="bag"):
        with BagWriter(self.folder / name, self.robot.model_dump_json(), self.task) as bag:
            for entry in self.entries():
                bag.write(*entry)
        return bag.path


class Page(HTMLParser):
    """`tags` with their attributes, the visible `text`, the cells of `tables` by id, and the plots' `data`."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.tables, self.data, self._rows = [], "", {}, None, None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "table":
            self._rows = self.tables.setdefault(dict(attributes)["id"], [])
        elif tag == "tr":
            self._rows.append([])
        elif tag in ("td", "th"):
            self._rows[-1].append("")

    def handle_endtag(self, tag):
        self._rows = None if tag == "table" else self._rows

    def handle_data(self, text):
        if self.cdata_elem not in ("script", "style"):
            self.text += text
            if self._rows and self._rows[-1] and text.strip():
                self._rows[-1][-1] += text
        elif self.tags[-1][1].get("id") == "data":
            self.data = json.loads(text, parse_constant=pytest.fail)


@pytest.fixture
def script(tmp_path):
    return lambda **options: Script(tmp_path, **options)


@pytest.fixture
def rollout(script):
    """Twelve chunks with a ratio of 1.1, in 6 s."""
    bag = script().move(6).tune(0)
    bag.status(0.1, "waiting", "waiting for the policy")
    bag.status(0.21, "running")
    bag.infer(0.2, 12)
    bag.status(5.9, "stopped")
    bag.add("moh/outcome", 5.8, messages.text("success"))
    return bag


@pytest.fixture
def trial(script):
    """Writes the bag of the next trial, as the recorder would, and gives its script with the bag's `path`."""
    counter = itertools.count(1)

    def run(condition, outcome="success", *, task="pour", model="m", ratio=1.1, seconds=2, chunks=3, **more):
        count, reason = next(counter), more.get("reason", "")
        bag = script(task=task).tune(0, model=model, ratio=ratio)
        bag.status(0.1, "waiting", "waiting for the policy")
        bag.status(0.21, "running")
        command = messages.joint_state(0, bag.robot.joint_names, [0, 0])
        command.header.frame_id = "dry run" if more.get("dry") else "sent"
        bag.add("moh/command", 0.1, command)
        bag.infer(0.2, chunks)
        place = condition and {"condition": condition, "number": more.get("number", count)}
        ending = {"outcome": outcome, "reason": reason, "seconds": seconds, "trial": place}
        judged = more.get("judged") or {"success": "success", "fault": "failure"}.get(outcome, "not judged")
        bag.status(0.1 + seconds, *(("fault", reason) if outcome == "fault" else ("stopped",)))
        bag.add("moh/result", 0.1 + seconds, messages.text(json.dumps(ending)))
        bag.add("moh/outcome", 0.1 + seconds, messages.text(judged))
        bag.log = [(topic, time_ns + count * 10**6, message) for topic, time_ns, message in bag.log]
        if more.get("write", True):
            bag.path = bag.write(f"{more.get('folder', '.')}/{count:03}")
        if "label" in more:
            add_label(bag.path, more["label"])
        return bag

    return run


@pytest.fixture
def markup():
    return '</script><!--<u id="x">a & b</u> {{ 7*7 }} %{y} 牛奶'


@pytest.fixture
def marked_up(script, markup):
    """Markup in every text that a bag can hold."""
    bag = script(task=markup, joint="<b>a</b>", camera=markup).move(2).tune(0, model=markup)
    bag.infer(0.1, 3)
    bag.status(1, "fault", markup)
    bag.set(1, markup, markup, markup)
    bag.diagnose(1, markup, markup, 1)
    bag.add("moh/outcome", 1, messages.text('"><u id="x">'))
    return bag.write("<u id='x'>")


@pytest.fixture
def parse_page():
    return Page


@pytest.fixture
def page_of(tmp_path):
    return lambda bag, **options: Page(write_report(bag, tmp_path / "page.html", **options).read_text("utf-8"))
