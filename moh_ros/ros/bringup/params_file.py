"""Reads a ROS parameter file without ROS, so that a launch can check it before any node starts."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from moh_ros.errors import MohError, UnknownNameError
from moh_ros.schema import read_yaml


def read_params_file(path: Path, namespace: str, nodes: Mapping[str, Collection[str]]) -> dict[str, dict[str, str]]:
    """Takes each node's parameter names, and gives each node's values as text, by dotted name.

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
