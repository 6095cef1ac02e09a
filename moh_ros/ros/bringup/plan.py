"""From launch arguments to the one list of processes that both launchers run. It needs neither ROS nor torch."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from moh_ros.control.robot import RosName, load_robot
from moh_ros.errors import MohError, UnknownNameError
from moh_ros.policy.deployment import Deployment
from moh_ros.ros.arguments import ARGUMENTS
from moh_ros.ros.policy.settings import PolicySettings
from moh_ros.ros.settings import EpisodeSettings, RecorderSettings, SimSettings, StreamerSettings, fields, parse
from moh_ros.schema import Record, read_yaml
from moh_ros.tasks import require_task

SETTINGS: dict[str, type[Record]] = {
    "moh_policy": PolicySettings,
    "moh_sim": SimSettings,
    "moh_streamer": StreamerSettings,
    "moh_episodes": EpisodeSettings,
    "moh_recorder": RecorderSettings,
}
DEFAULTS = {name: default for name, (default, _) in ARGUMENTS.items() if default}
SHARED = ("robot", "role", "task", "record")  # A launch has one value of each, whichever node a file sets it for.
ROLES = {
    "all": tuple(SETTINGS),
    "policy": ("moh_policy",),
    "arm": ("moh_sim", "moh_streamer", "moh_episodes", "moh_recorder"),
    "teleop": ("moh_sim", "moh_streamer", "moh_recorder"),
}
SIMULATOR_ONLY = ("seed", "viewer", "video", "camera_rate", "controllers")


@dataclass(frozen=True)
class Process:
    node: str
    namespace: str
    parameters: dict[str, Any]


def plan(words: Iterable[str]) -> list[Process]:
    """Takes `name:=value` words. Any node's parameter is an argument too. Raises a `MohError` for a wrong one."""
    explicit = read_arguments(words)
    from_file = _read_parameters(explicit)
    given = DEFAULTS | _shared_values(from_file, explicit) | explicit
    role, robot = given["role"], load_robot(given["robot"])
    if role not in ROLES:
        raise UnknownNameError("role", role, ROLES)
    if not robot.simulated and (idle := [name for name in SIMULATOR_ONLY if name in explicit]):
        raise MohError(f"{', '.join(idle)}: only for a simulated robot, and {robot.name} is real")
    if role == "teleop" and "record" not in given:
        raise MohError("role:=teleop records demonstrations, so it needs record:=DIR")
    if role != "teleop" and "leader" in given:
        raise MohError("leader: only for role:=teleop; in a rollout, the robot file's leader can always take over")
    has_streamer = role != "teleop" or given.get("leader", False)
    if not has_streamer and (from_file["moh_streamer"] | explicit).get("dry_run"):
        raise MohError("role:=teleop sends no commands, so dry_run would not keep the arm still")
    wanted = {"moh_sim": robot.simulated, "moh_streamer": has_streamer, "moh_recorder": "record" in given}
    processes = []
    for node in (node for node in ROLES[role] if wanted.get(node, True)):
        values = given | from_file[node] | explicit
        names = [name for name in fields(SETTINGS[node]) if robot.simulated or name not in SIMULATOR_ONLY]
        parameters = {name: values[name] for name in names if name in values}
        if node == "moh_streamer" and robot.simulated:
            parameters["autostart"] = False  # moh_episodes starts each one once its table is laid.
        elif node == "moh_episodes" and not robot.simulated:  # Only the streamer's section may start hardware.
            parameters["autostart"] = (from_file["moh_streamer"] | explicit).get("autostart", False)
        elif node == "moh_episodes":
            parameters.setdefault("autostart", True)
        settings = parse(SETTINGS[node], parameters, node)
        if isinstance(settings, PolicySettings):
            settings.check(Deployment(settings.robot, settings.model))
        parameters |= {"use_sim_time": values["use_sim_time"]} if "use_sim_time" in values else {}
        processes.append(Process(node, given.get("namespace", ""), parameters))
    if role == "teleop":
        require_task(given.get("task", ""))
    return processes


def read_arguments(words: Iterable[str]) -> dict[str, Any]:
    """Each argument that has a value, in its parameter's type."""
    types: dict[str, Any] = dict.fromkeys(ARGUMENTS, str) | {"use_sim_time": bool, "leader": bool, "namespace": RosName}
    types |= {name: field.annotation for record in SETTINGS.values() for name, field in fields(record).items()}
    given: dict[str, Any] = {}
    for word in words:
        name, separator, text = word.partition(":=")
        if not separator:
            raise MohError(f"{word!r} is not of the form name:=value")
        if name not in types:
            raise UnknownNameError("launch argument", name, types)
        text = text.rstrip("/") if name == "namespace" else text
        try:
            if text or name in given or name in DEFAULTS:  # An empty robot is a mistake, not the simulator.
                given[name] = TypeAdapter(types[name]).validate_python(text)
        except ValidationError as error:
            raise MohError(f"{word}: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
    return given


def _read_parameters(explicit: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each node's values from `params_file`, in their types."""
    if not explicit.get("params_file"):
        return {node: {} for node in SETTINGS}
    path = Path(explicit["params_file"]).expanduser()
    names = {node: [*fields(record), "use_sim_time"] for node, record in SETTINGS.items()}
    texts = read_params_file(path, explicit.get("namespace", ""), names)
    try:
        return {node: read_arguments(map(":=".join, texts[node].items())) for node in SETTINGS}
    except MohError as error:
        raise MohError(f"{path}: {error}") from None


def _shared_values(from_file: dict[str, dict[str, Any]], explicit: dict[str, Any]) -> dict[str, Any]:
    shared: dict[str, Any] = {}
    for values in from_file.values():
        for name in (values.keys() & SHARED) - explicit.keys():
            if shared.setdefault(name, values[name]) != values[name]:
                raise MohError(f"params_file gives the nodes two values of {name}: {shared[name]}, {values[name]}")
    return shared


def read_params_file(path: Path, namespace: str, nodes: Mapping[str, Collection[str]]) -> dict[str, dict[str, str]]:
    """Takes each node's parameter names, and gives each node's values as text, by dotted name.

    It reads a ROS parameter file without ROS, so that a launch can check it before any node starts.
    Sections for other nodes are skipped. A section that names a node wins over wildcards; otherwise the later wins.
    """
    full_names = {node: "/" + f"{namespace}/{node}".lstrip("/") for node in nodes}
    values: dict[str, dict[str, str]] = {node: {} for node in nodes}
    entries = _leaves(path, read_yaml(path, as_text=True), (), set())
    for pattern, name, text in sorted(entries, key=lambda entry: not entry[0].endswith("*")):
        regex = re.escape(pattern).replace(r"/\*\*", r"(/\w+)*").replace(r"/\*", r"/\w+")
        matches = [node for node in nodes if re.fullmatch(regex, full_names[node])]
        parent, _, node_name = pattern.rpartition("/")
        # ROS would ignore a mistyped node or a forgotten namespace, and with it a dry_run or a speed_scale.
        if not matches and node_name.startswith("moh_") and (node_name not in nodes or not parent):
            raise UnknownNameError(f"node in {path}:", pattern, full_names.values())
        valid = dict.fromkeys(known for node in matches for known in nodes[node])
        if matches and name not in (*valid, "start_type_description_service"):  # `ros2 param dump` writes that one.
            raise UnknownNameError(f"parameter of {pattern} in {path}:", name, valid)
        if matches and not isinstance(text, str):
            raise MohError(f"{path}: {name} takes one value, not a list")
        for node in matches:
            values[node] |= {name: text} if name in nodes[node] else {}
    if not any(values.values()):
        raise MohError(f"{path} has no parameter for {', '.join(full_names.values())}")
    return values


def _leaves(path: Path, tree: Any, keys: tuple[str, ...], seen: set[int]) -> Iterator[tuple[str, str, Any]]:
    """The node pattern, dotted name and value of each parameter. Both namespaces and names may be nested."""
    if isinstance(tree, dict):
        if id(tree) in seen:
            raise MohError(f"{path}: a ROS parameter file cannot have YAML aliases")
        seen.add(id(tree))
        for key, branch in tree.items():
            yield from _leaves(path, branch, (*keys, str(key)), seen)
    elif "ros__parameters" in keys[1:-1]:
        at = keys.index("ros__parameters")
        yield "/" + "/".join(key.strip("/") for key in keys[:at]), ".".join(keys[at + 1 :]), tree
    else:
        raise MohError(f"{path}: expected a node's name, `ros__parameters:` and parameters, but found {list(keys)}")
