"""A node's parameters, declared once as the fields of a `Record`.

A field gives the name, type, default, range and description. A nested record gives dotted names, and
`Field(frozen=True)` makes a parameter read-only.
"""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, Generic

from pydantic.fields import FieldInfo
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from moh_ros.errors import MohError
from moh_ros.ros.settings import fields, parse
from moh_ros.schema import R

BUILT_IN = ("use_sim_time", "start_type_description_service", "qos_overrides.")
BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}


class Parameters(Generic[R]):
    """Keeps `value` equal to the node's parameters, and refuses what the record or `on_change` refuses.

    `on_change` gets each valid new record before it takes effect, and raises a `MohError` to keep the old one.
    With `can_unset`, a parameter that is unset goes back to what the node started with; the node then calls `show`.
    """

    def __init__(
        self, node: Node, record: type[R], on_change: Callable[[R], None] | None = None, can_unset: bool = False
    ) -> None:
        self._node, self._record, self._on_change, self._can_unset = node, record, on_change, can_unset
        self._launched = self._given = _own({name: given.value for name, given in node._parameter_overrides.items()})
        self.value: R = parse(record, self._given, node.get_name())
        self._fields, self._is_showing = fields(record), False
        self.show(self.value)
        node.add_on_set_parameters_callback(self._set)

    def show(self, record: R) -> None:
        """Makes the node's parameters read as `record`, such as `value` with its gaps filled. `value` stays."""
        node, self._is_showing = self._node, True
        for name, field in self._fields.items():
            value = reduce(getattr, name.split("."), record)
            if not node.has_parameter(name):
                node.declare_parameter(name, value, _describe(field), ignore_override=True)
            elif node.get_parameter(name).value != value:
                node.set_parameters([Parameter(name, value=value)])
        self._is_showing = False

    def _set(self, parameters: list[Parameter]) -> SetParametersResult:
        changes = {} if self._is_showing else _own({parameter.name: parameter.value for parameter in parameters})
        unset = {name for name in self._fields if self._can_unset and changes.get(name, "") is None}
        given = self._launched | {name: value for name, value in (self._given | changes).items() if name not in unset}
        try:
            if changes:
                value = parse(self._record, given, self._node.get_name())
                if self._on_change:
                    self._on_change(value)
                self._given, self.value = given, value
        except MohError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)


def _own(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if not name.startswith(BUILT_IN)}


def _describe(field: FieldInfo) -> ParameterDescriptor:
    bounds = [
        f"{word} {getattr(rule, key)}" for rule in field.metadata for key, word in BOUNDS.items() if hasattr(rule, key)
    ]
    return ParameterDescriptor(
        description=field.description or "",
        additional_constraints=", ".join(bounds),
        read_only=bool(field.frozen),
        dynamic_typing=True,  # Or else `ros2 param set ... 1` fails on a float.
    )
