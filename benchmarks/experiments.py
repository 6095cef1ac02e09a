"""MoH against one horizon, the gate, and consensus against fixed lengths, on the simulator's three tasks.

    python benchmarks/experiments.py runs/experiments

Each model is trained with each of three seeds, on the same demonstrations. A seed's models meet the same layouts, and
each seed has its own. Prints a table. A second run with the same options goes on where the first stopped.
"""

import json
import shutil
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from moh_ros.intervals import wilson
from moh_ros.policy.consensus import Consensus
from moh_ros.policy.manifest import MANIFEST_FILE
from moh_ros.sim.demos import write_demos
from moh_ros.sim.evaluation import Condition, evaluate
from moh_ros.sim.scores import Score, difference, successes
from moh_ros.sweep.display import with_interval
from moh_ros.training.run import train
from moh_ros.training.settings import TrainingSettings

MODELS: dict[str, dict[str, Any]] = {"moh": {}, "one_horizon": {"horizons": [24]}, "mean_fusion": {"gate": False}}
FIRST_LAYOUTS = 5000  # The evaluation seed of the first training seed.


class Row(NamedTuple):
    name: str
    model: str
    consensus: Consensus


# The first is what the others are compared with. Its length is the mean one of the gripper rule.
ROWS = (
    Row("MoH, 9 fixed steps", "moh", Consensus(fixed_steps=9)),
    Row("One horizon, 9 fixed steps", "one_horizon", Consensus(fixed_steps=9)),
    Row("MoH without the gate, 9 fixed steps", "mean_fusion", Consensus(fixed_steps=9)),
    Row("MoH, the gripper rule", "moh", Consensus(rule="gripper")),
)


def table(scores: dict[str, list[Score]]) -> str:
    """From each row's score under each seed."""
    lines = ["| Policy | Steps | Inferences | Each seed | Success, % | Less the first row |", "| --- " * 6 + "|"]
    first = successes(*next(iter(scores.values())))
    for index, (name, seeds) in enumerate(scores.items()):
        done = successes(*seeds)
        means = [f"{sum(seed[key] for seed in seeds) / len(seeds):.1f}" for key in ("mean_steps", "mean_inferences")]
        each = ", ".join(f"{100 * seed['success_rate']:.0f}" for seed in seeds)
        rate = with_interval(sum(done) / len(done), wilson(sum(done), len(done)), ".1f", 100)
        lead = with_interval(*difference(done, first).values(), "+.1f", 100) if index else ""
        lines.append(f"| {' | '.join([name, *means, each, rate, lead])} |")
    return "\n".join(lines)


def main(
    out: Path,
    demos: Annotated[int, typer.Option(min=1, help="Demonstrations of each task, at a spread of 1.8.")] = 330,
    steps: Annotated[int, typer.Option(min=1, help="Training steps of each model.")] = 1500,
    episodes: Annotated[int, typer.Option(min=1, help="Evaluation episodes of each task, for each seed.")] = 50,
    spread: Annotated[float, typer.Option(help="Of the evaluation's layouts.")] = 1.7,
    seeds: Annotated[int, typer.Option(min=1)] = 3,
    workers: Annotated[int, typer.Option(min=0, help="Processes; 0 is one for each core.")] = 0,
) -> None:
    """Record demonstrations, train each model on them, and score it in closed loop."""
    work = out / f"demos{demos}"
    bags, partial = work / "bags", work / "bags.partial"
    if not bags.exists():
        shutil.rmtree(partial, ignore_errors=True)
        write_demos(partial, demos, 1, spread=1.8, workers=workers)
        partial.rename(bags)

    scores: dict[str, list[Score]] = {row.name: [] for row in ROWS}
    for seed in range(seeds):
        for name, model, consensus in ROWS:
            folder = work / f"steps{steps}" / f"{model}_{seed}"
            if not (folder / MANIFEST_FILE).exists():
                shared = {"steps": steps, "batch": 32, "seed": seed, "validation": 0, "cache": work / "frames"}
                train([bags], folder, TrainingSettings(**shared | MODELS[model]))
            result = folder / f"{consensus.fixed_steps or consensus.rule}_{episodes}_{spread:g}.json"
            if not result.exists():
                condition = Condition(str(folder), consensus=consensus, spread=spread)
                [score] = evaluate([condition], episodes, FIRST_LAYOUTS + seed, workers=workers)
                result.write_text(json.dumps(score))
            scores[name].append(json.loads(result.read_text()))
    print(table(scores))


if __name__ == "__main__":
    typer.run(main)
