"""The base of every record that is read from a user's file."""

from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from moh_ros.errors import MohError

R = TypeVar("R", bound="Record")

MAX_YAML_BYTES = 1 << 18


class Record(BaseModel):
    """Frozen and finite; an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _list_valid_keys(cls, data: object) -> object:
        if isinstance(data, dict) and cls.model_config["extra"] == "forbid":
            valid = [field.alias or name for name, field in cls.model_fields.items()]
            if unknown := [key for key in data if key not in valid and key not in cls.model_fields]:
                raise ValueError(f"unknown key {', '.join(map(repr, unknown))}; valid: {', '.join(valid)}")
        return data

    @classmethod
    def parse(cls: type[R], data: object, source: object) -> R:
        """Validate `data`, or raise a `MohError` that names `source` and each wrong key."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise MohError(f"{source}: {'; '.join(map(_describe, error.errors()))}") from None


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _ros_name(name: str) -> str:
    if not all(part.isascii() and part.isidentifier() for part in name.removeprefix("/").split("/")):
        raise ValueError(f"{name!r} is no ROS name: use letters, digits and _ between single slashes")
    return name


Whole = BeforeValidator(lambda value: int(value) if isinstance(value, str) else _not_a_flag(value))
Number = Annotated[float, BeforeValidator(_not_a_flag)]
Positive = Annotated[Number, Field(gt=0)]
RosName = Annotated[str, AfterValidator(_ros_name)]


class Section(Record):
    """A part of a robot file. A joint may be named `1`."""

    model_config = ConfigDict(coerce_numbers_to_str=True)


def _describe(fault: ErrorDetails) -> str:
    text = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "model_type":
        text = "is empty" if fault["input"] is None else "should be a mapping, with lines of `key: value`"
    return ": ".join(filter(None, [".".join(map(str, fault["loc"])), text]))


def read_yaml(path: Path, as_text: bool = False) -> object:
    """The data of a YAML 1.2 file, in which a repeated key is an error, and `1e-3` a number unless `as_text`."""
    from ruamel.yaml import YAML, YAMLError

    try:
        if path.stat().st_size > MAX_YAML_BYTES:
            raise MohError(f"{path}: over {MAX_YAML_BYTES >> 10} KiB, so not a configuration file")
        return YAML(typ="base" if as_text else "safe", pure=True).load(path)
    except (YAMLError, OSError, ValueError, RecursionError) as error:
        # After a repeated key, the library goes on to advise how to turn the check off.
        raise MohError(f"{path}: {str(error).partition('To suppress')[0].strip()}") from None
