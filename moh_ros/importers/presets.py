"""How published checkpoints were trained, as their training configurations say."""

from dataclasses import dataclass

from moh_ros.errors import MohError, UnknownNameError
from moh_ros.importers.metadata import CheckpointMetadata
from moh_ros.model.config import DEFAULT_HORIZONS
from moh_ros.policy.manifest import Serving


@dataclass(frozen=True)
class PresetRobot:
    cameras: tuple[str, ...]
    dims: tuple[int, int]  # Of the state and of the actions.
    asset: str | None = None  # The name of its statistics' folder.
    joint_space: str = "robot"
    convention: str | None = None  # Of a Cartesian robot, whose own actions are steps from where it is.


@dataclass(frozen=True)
class Preset:
    kinds: tuple[str, ...]
    robot: PresetRobot
    horizons: tuple[int, ...]
    delta_dims: tuple[int, ...] = ()
    state_in_prompt: bool = False
    serving: Serving = Serving()  # noqa: RUF009 (it is frozen)


BASE = "base"  # Any model that is only to be fine-tuned, and so needs no statistics.
BASE_CAMERAS = ("base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb")

_PI0, _PI05 = ("pi0",), ("pi05",)
_ALOHA_CAMERAS = ("cam_high", "cam_left_wrist", "cam_right_wrist")
# The authors' code has no third, masked camera, so two count towards the expert's position.
_LIBERO = PresetRobot(("scene", "wrist"), (8, 7), "libero", convention="libero")
_DROID = PresetRobot(("scene", "wrist"), (8, 8), "droid")
_ALOHA = PresetRobot(_ALOHA_CAMERAS, (14, 14), "trossen", "pi_aloha")
_POSE, _ARMS = tuple(range(6)), (*range(6), *range(7, 13))
_UPRIGHT = (0, -1.5, 1.5, 0, 0, 0)


def _aloha(kinds: tuple[str, ...], prompt: str | None, reset_pose: tuple[float, ...] | None) -> Preset:
    return Preset(kinds, _ALOHA, (50,), _ARMS, kinds == _PI05, Serving(prompt=prompt, reset_pose=reset_pose))


PRESETS = {
    "pi05_moh_libero": Preset(_PI05, _LIBERO, DEFAULT_HORIZONS),
    "pi0_moh_libero": Preset(("pi0", "pireg"), _LIBERO, DEFAULT_HORIZONS, _POSE),
    "pi05_libero": Preset(_PI05, _LIBERO, (10,)),
    "pi0_libero": Preset(_PI0, _LIBERO, (50,), _POSE),
    "pi05_droid": Preset(_PI05, _DROID, (15,), state_in_prompt=True),
    "pi0_droid": Preset(_PI0, _DROID, (10,)),
    "pi05_aloha": _aloha(_PI05, None, _UPRIGHT),
    "pi0_aloha": _aloha(_PI0, None, _UPRIGHT),
    "pi0_aloha_towel": _aloha(_PI0, "fold the towel", _UPRIGHT),
    "pi0_aloha_tupperware": _aloha(_PI0, "open the tupperware and put the food on the plate", _UPRIGHT),
    "pi05_aloha_pen_uncap": _aloha(_PI05, "uncap the pen", None),
    "pi0_aloha_pen_uncap": _aloha(_PI0, "uncap the pen", None),
    "pi0_aloha_sim": Preset(
        _PI0, PresetRobot(("cam_high",), (14, 14), None, "pi_aloha"), (50,), serving=Serving(prompt="Transfer cube")
    ),
    "pi0_robotwin": Preset(_PI0, PresetRobot(_ALOHA_CAMERAS, (14, 14)), (50,), _ARMS),
}


def check_preset(name: str | None) -> None:
    if name not in (None, BASE, *PRESETS):
        raise UnknownNameError("preset", name, [*PRESETS, BASE])


def preset_metadata(name: str | None, kind: str, gate: bool) -> CheckpointMetadata:
    """The settings of the preset `name`, if any. Refuses one that is for another `kind` of model."""
    source = f"preset {name}"
    if name not in PRESETS:
        return CheckpointMetadata(source, {"cameras": BASE_CAMERAS} if name == BASE else {})
    fitting = [key for key, each in PRESETS.items() if kind in each.kinds and gate == (len(each.horizons) > 1)]
    if name not in fitting:
        model = f"{kind} {'with' if gate else 'without'} a gate"
        raise MohError(f"{source} is not for {model}, which this checkpoint is; valid: {', '.join([*fitting, BASE])}")
    preset = PRESETS[name]
    options = {key: getattr(preset, key) for key in ("horizons", "delta_dims", "state_in_prompt")}
    manifest = {"joint_space": preset.robot.joint_space, "serving": preset.serving}
    return CheckpointMetadata(source, options | {"cameras": preset.robot.cameras}, manifest=manifest)
