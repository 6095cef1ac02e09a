"""The FP8 calibration that a bundle may hold."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import PositiveFloat

from moh_ros.backends.cache import weights_digest
from moh_ros.backends.fp8 import fp8_linears
from moh_ros.errors import MohError
from moh_ros.policy.bundle import Bundle
from moh_ros.policy.manifest import read_json
from moh_ros.schema import Record

CALIBRATION_FILE = "fp8.json"
_ADVICE = "`moh export MODEL --precision fp8 --data BAG` makes them"


class Calibration(Record):
    format_version: Literal[1] = 1
    weights: str  # The digest of the weights that were measured.
    input_ranges: dict[str, PositiveFloat]  # Where each FP8 GEMM's input saturates, by module name.


def read_input_ranges(bundle: Bundle) -> dict[str, float]:
    path = bundle.folder / CALIBRATION_FILE
    if not path.exists():
        raise MohError(f"{bundle.folder} has no FP8 scales; {_ADVICE}")
    calibration = Calibration.parse(read_json(path), path)
    if calibration.weights != weights_digest(bundle.model):
        raise MohError(f"the FP8 scales in {path} were measured on other weights; {_ADVICE} again")
    if odd := calibration.input_ranges.keys() ^ fp8_linears(bundle.model).keys():
        raise MohError(f"the FP8 scales in {path} differ from the model's linear layers at {min(odd)}; {_ADVICE} again")
    return calibration.input_ranges


def write_input_ranges(bundle: Bundle, ranges: Mapping[str, float], scratch: Path) -> None:
    """Replaces the bundle's calibration in one step, through a `scratch` folder on the same file system."""
    calibration = Calibration(weights=weights_digest(bundle.model), input_ranges=dict(ranges))
    (draft := scratch / CALIBRATION_FILE).write_text(calibration.model_dump_json(indent=1) + "\n")
    draft.replace(bundle.folder / CALIBRATION_FILE)
