"""A class's name means one thing, in this package and beside rclpy."""

import ast
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest


def class_names(package):
    folder = Path(find_spec(package).origin).parent
    modules = (ast.parse(path.read_bytes()) for path in folder.rglob("*.py"))
    return [node.name for module in modules for node in module.body if isinstance(node, ast.ClassDef)]


def test_no_two_classes_share_a_name():
    counts = Counter(class_names("moh_ros"))
    assert "Policy" in counts
    assert [name for name, count in counts.items() if count > 1] == []


@pytest.mark.skipif(find_spec("rclpy") is None, reason="needs ROS")
def test_no_class_has_the_name_of_one_of_rclpys():
    theirs = set(class_names("rclpy"))
    assert "Node" in theirs
    assert theirs & set(class_names("moh_ros")) == set()
