"""Records as flat, dotted names, the way that ROS parameters and launch arguments spell them.

This and each node's `settings` import no ROS, so that a launch can check its arguments before any node starts.
"""

from collections.abc import Mapping
from typing import Any

from pydantic import Field
from pydantic.fields import FieldInfo

from moh_ros.errors import MohError, UnknownNameError
from moh_ros.ros.arguments import ARGUMENTS
from moh_ros.schema import R, Record


def argument(name: str, default: object = None, *, live: bool = False, **bounds: Any) -> Any:
    """A parameter that a launch argument of the same name describes."""
    text, description = ARGUMENTS[name]
    return Field(text if default is None else default, description=description, frozen=not live, **bounds)


def fields(record: type[Record]) -> dict[str, FieldInfo]:
    """Each leaf field of `record` by its dotted name."""
    found: dict[str, FieldInfo] = {}
    for name, field in record.model_fields.items():
        if field.annotation in Record.__subclasses__():
            found |= {f"{name}.{inner}": leaf for inner, leaf in fields(field.annotation).items()}
        else:
            found[name] = field
    return found


def parse(record: type[R], values: Mapping[str, Any], source: str) -> R:
    """The record that has `values`, and defaults elsewhere."""
    known, nested = fields(record), dict[str, Any]()
    for name, value in values.items():
        if name not in known:
            raise UnknownNameError(f"{source} parameter", name, known)
        if value is None or (isinstance(value, bool) and known[name].annotation is not bool):
            raise MohError(f"{source}: {name}: cannot be {'unset' if value is None else 'true or false'}")
        *parents, leaf = name.split(".")
        branch = nested
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = value
    return record.parse(nested, source)
