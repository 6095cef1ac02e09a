"""The plan file of `moh trials`."""

from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from moh_ros.errors import MohError
from moh_ros.outcomes import Trial
from moh_ros.policy.consensus import Consensus
from moh_ros.resources import shipped
from moh_ros.ros.episodes.goals import Goal, PolicyValue
from moh_ros.schema import Record, read_yaml
from moh_ros.tasks import MAX_TIMEOUT

MAX_TRIALS = 10_000
POLICY_PARAMETERS = ("model", *(f"consensus.{name}" for name in Consensus.model_fields))
_NOTHING = ("", "~", "null", None)  # As YAML's text has a key without a value.


class TrialCondition(Record):
    """A `model`, `timeout` or setting of `consensus` that the plan leaves out is the launch's."""

    task: str = ""
    model: str = Field("", min_length=1)
    consensus: Consensus = Consensus()
    timeout: float = Field(0.0, gt=0, le=MAX_TIMEOUT)
    trials: int = Field(10, ge=1, le=MAX_TRIALS)
    home: bool = True

    @field_validator("consensus", mode="before")
    @classmethod
    def _from_text(cls, settings: object) -> Consensus:
        return Consensus.model_validate(settings, strict=False)

    def goal(self, trial: Trial | None = None) -> Goal:
        """Without a `trial` it only sets the policy. It names every parameter, so that none is another condition's."""
        given = {f"consensus.{name}": value for name, value in self.consensus.model_dump(exclude_unset=True).items()}
        settings: dict[str, PolicyValue] = dict.fromkeys(POLICY_PARAMETERS) | given | {"model": self.model or None}
        run = trial is not None
        return Goal(
            task=self.task, settings=settings, timeout=self.timeout, run=run, home=run and self.home, trial=trial
        )


class PlanFile(TrialCondition):
    """Each other key is the default of all `conditions`."""

    conditions: Any


def read_plan(path: Path) -> dict[str, TrialCondition]:
    """The conditions by name. A model's relative path starts at the plan's folder."""
    shared = _nest(read_yaml(path, as_text=True), path)
    named = _by_name(PlanFile.parse(shared, path).conditions, path)
    del shared["conditions"]
    conditions = {}
    for name, given in named.items():
        own = _nest(given, source := f"{path}: condition {name}")
        TrialCondition.parse(own, source)
        merged = shared | own | {"consensus": shared.get("consensus", {}) | own.get("consensus", {})}
        if not merged.get("task", "").strip():
            raise MohError(f"{source} has no task; give it one, or give one for all at the top")
        if (model := merged.get("model")) and model not in (folder.name for folder in shipped("models").iterdir()):
            local = path.parent / Path(model).expanduser()
            merged["model"] = str(local.resolve()) if local.exists() else model  # The policy may have another host.
        conditions[name] = TrialCondition.parse(merged, source)
    return conditions


def _nest(data: object, source: object) -> dict[str, Any]:
    """Takes `consensus.ratio: 1.4`, as a launch spells it, for `consensus: {ratio: 1.4}`."""
    if data in _NOTHING:
        return {}
    if not isinstance(data, dict):
        raise MohError(f"{source} should have lines of `key: value`, with a space after the colon")
    nested = {key: value for key, value in data.items() if not str(key).startswith("consensus.")}
    for key in data.keys() - nested.keys():
        settings, name = nested.get("consensus", {}), key.removeprefix("consensus.")
        if not isinstance(settings, dict) or name in settings:
            raise MohError(f"{source} gives both consensus and {key}")
        nested["consensus"] = settings | {name: data[key]}
    return nested


def _by_name(conditions: object, path: Path) -> dict[str, object]:
    """Takes a mapping by name, or a list whose entries have a `name`."""
    if isinstance(conditions, list) and all(isinstance(entry, dict) and "name" in entry for entry in conditions):
        pairs = [(entry["name"], {key: entry[key] for key in entry if key != "name"}) for entry in conditions]
    else:
        pairs = list(conditions.items()) if isinstance(conditions, dict) else []
    names = [name.strip() for name, _ in pairs if isinstance(name, str) and name.strip()]
    if not pairs or len(names) < len(pairs):
        raise MohError(f"{path}: conditions should have each one's name, with its settings indented under it")
    if len(set(names)) < len(names):
        raise MohError(f"{path}: two conditions are named {max(names, key=names.count)}")
    return dict(zip(names, (settings for _, settings in pairs), strict=True))
