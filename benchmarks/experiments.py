"""The paper's ablations on the simulator's three tasks, at equal training samples.

    python benchmarks/experiments.py runs/experiments

Writes results.json, table.md and plot.png. A second run with the same options goes on where the first stopped.
"""

import json
import shutil
from pathlib import Path
from typing import Annotated, Any

import typer

from moh_ros.intervals import wilson
from moh_ros.policy.consensus import Consensus
from moh_ros.policy.manifest import MANIFEST_FILE
from moh_ros.progress import run_all
from moh_ros.sim.demos import write_demos
from moh_ros.sim.evaluation import Condition, evaluate
from moh_ros.training.settings import TrainingSettings

MOH = "MoH, stride 3"
MODELS: dict[str, dict[str, Any]] = {
    MOH: {},
    "MoH, stride 5": {"horizons": range(5, 31, 5)},
    "MoH, stride 10": {"horizons": range(10, 31, 10)},
    "MoH, mean fusion": {"gate": False},
    "MoH, no balance loss": {"balance_weight": 0},
    "One horizon of 10": {"horizons": [10]},
    "One horizon of 30": {"horizons": [30]},
    "One horizon of 30, loss reweighting": {"horizons": [30], "reweight": True},
    "Regression head, MoH": {"head": "regression"},
    "Regression head, one horizon of 30": {"head": "regression", "horizons": [30]},
}
FIXED_STEPS = 5  # As the paper compares its models.
RATIOS = (1.0, 1.1, 1.4)

Scores = dict[str, dict[str, Any]]


def percentages(score: dict[str, Any]) -> tuple[float, float, float]:
    """The success rate over all tasks, and its interval."""
    successes, episodes = (sum(task[key] for task in score["tasks"].values()) for key in ("successes", "episodes"))
    low, high = wilson(successes, episodes)
    return 100 * successes / episodes, 100 * low, 100 * high


def fit(job: tuple[Path, Path, TrainingSettings]) -> None:
    from moh_ros.training.run import train

    bags, model, settings = job
    if not (model / MANIFEST_FILE).exists():
        train([bags], model, settings)


def table(scores: Scores) -> str:
    tasks = list(scores[MOH]["tasks"])
    rows = [["Policy", "Steps a chunk", *(f"`{task}`" for task in tasks), "All, %", "95% interval"]]
    rows.append(["---"] * len(rows[0]))
    for name, score in scores.items():
        counts = ["{successes}/{episodes}".format(**score["tasks"][task]) for task in tasks]
        rate, low, high = percentages(score)
        rows.append([name, f"{score['mean_steps']:.1f}", *counts, f"{rate:.1f}", f"{low:.0f} to {high:.0f}"])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def plot(scores: Scores, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.3 * len(scores) + 1), dpi=110, layout="constrained")
    axes = figure.subplots()
    for row, (name, score) in enumerate(scores.items()):
        rate, low, high = percentages(score)
        colour = "tab:orange" if name not in MODELS else "tab:blue" if "MoH" in name else "tab:gray"
        axes.plot([low, high], [row, row], rate, row, "o", color=colour)
    axes.axvline(percentages(scores[MOH])[0], color="tab:blue", linestyle=":", linewidth=1)
    axes.set_yticks(range(len(scores)), [f"{name} ({score['mean_steps']:.1f} steps)" for name, score in scores.items()])
    axes.set_xlabel("Success over the three tasks, %, with 95% Wilson intervals")
    axes.invert_yaxis()
    axes.grid(axis="x", alpha=0.3)
    figure.savefig(path)


def main(
    out: Path,
    demos: Annotated[int, typer.Option(min=1, help="Demonstrations of each task.")] = 150,
    steps: Annotated[int, typer.Option(min=1, help="Training steps of each model.")] = 2500,
    batch: Annotated[int, typer.Option(min=1)] = 128,
    episodes: Annotated[int, typer.Option(min=1, help="Evaluation episodes of each task.")] = 100,
    spread: Annotated[float, typer.Option(help="Widens the layouts, to keep the baselines off the ceiling.")] = 2.0,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    trainers: Annotated[int, typer.Option(min=1, help="Models that train at once.")] = 1,
) -> None:
    """Record demonstrations, train each model on them, and score it in closed loop."""
    options = {"demos": demos, "steps": steps, "batch": batch, "episodes": episodes, "spread": spread, "seed": seed}
    work = out / f"demos{demos}_spread{spread:g}_seed{seed}"
    bags, partial = work / "bags", work / "bags.partial"
    if not bags.exists():
        shutil.rmtree(partial, ignore_errors=True)
        write_demos(partial, demos, seed, spread=spread)
        partial.rename(bags)

    shared = {"head": "flow", "steps": steps, "batch": batch, "seed": seed, "validation": 0, "cache": work / "frames"}
    folders = {name: work / f"steps{steps}_batch{batch}" / name.replace(",", "").replace(" ", "_") for name in MODELS}
    run_all(
        fit, [(bags, folders[name], TrainingSettings(**shared | MODELS[name])) for name in MODELS], "Training", trainers
    )

    scores: Scores = {}

    def score(runs: dict[str, tuple[str, Consensus]]) -> None:
        conditions = [Condition(str(folders[model]), "torch", rule, spread=spread) for model, rule in runs.values()]
        scores.update(zip(runs, evaluate(conditions, episodes, seed), strict=True))
        (out / "results.json").write_text(json.dumps({"options": options, "scores": scores}, indent=1) + "\n")
        (out / "table.md").write_text(table(scores))
        plot(scores, out / "plot.png")

    agreed = {f"Consensus, r = {ratio:g}": (MOH, Consensus(ratio=ratio)) for ratio in RATIOS}
    score({name: (name, Consensus(fixed_steps=FIXED_STEPS)) for name in MODELS} | agreed)
    lengths = sorted({round(scores[name]["mean_steps"]) for name in agreed})
    score({f"Fixed prefix of {length}": (MOH, Consensus(fixed_steps=length)) for length in lengths})
    print(table(scores))


if __name__ == "__main__":
    typer.run(main)
