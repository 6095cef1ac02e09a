import csv
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from moh_ros.data import messages
from moh_ros.data.bags.storage import zstd
from moh_ros.data.bags.writer import BagWriter
from moh_ros.data.labels import add_label
from moh_ros.errors import MohError
from moh_ros.intervals import wilson
from moh_ros.policy.consensus import Consensus
from moh_ros.report.bag_summary import summarize_bag
from moh_ros.report.chunks import sweep_ratios
from moh_ros.report.results import pool_ratios, read_results
from moh_ros.report.results_page import write_results
from moh_ros.report.tables import bag_rows, condition_rows, print_results

RELEASED = Path(__file__).parents[1] / "released" / "bags"


def read(folder):
    return read_results(folder, workers=1)


def scores(folder):
    return {row.condition: (row.successes, row.trials, row.not_counted) for row in condition_rows(read(folder))}


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_condition_has_its_rate_times_and_inferences(trial, tmp_path):
    bags = [trial("a", seconds=2, chunks=3), trial("a", seconds=4, chunks=4), trial("a", "fault", seconds=9, chunks=8)]
    trial("b", "timeout", label="failure", ratio=1.4)
    trial("b", "success", label="failure", ratio=1.4)
    trial("b", "fault", label="success", ratio=1.4)
    first, second = condition_rows(read(tmp_path))
    steps = np.mean([steps for bag in bags for steps in bag.cuts])
    assert first[:12] == pytest.approx(("a", 2, 3, 2 / 3, *wilson(2, 3), 0, 3, 5, 5, steps, 12))
    assert first.outcomes == "2 success, 1 fault" and second[:3] == ("b", 1, 3) and "ratio 1.4" in second.settings


def test_a_success_with_a_takeover_is_not_the_policys_own(trial, tmp_path, page_of, capsys):
    trial("a")
    for name, outcome in (("helped", "success"), ("lost", "fault")):
        bag = trial("a", outcome, write=False)
        bag.status(0.5, "takeover", "grip stays as it is until the leader's has come to it")
        for seconds, state in ((0.7, "takeover"), (1.5, "waiting"), (1.6, "running")):
            bag.status(seconds, state)
        bag.write(name)
    [row], rows = condition_rows(read(tmp_path)), bag_rows(read(tmp_path))
    assert (row.successes, row.trials, row.assisted, row.takeovers) == (1, 3, 1, 2)
    assert [(row.result, row.takeovers) for row in rows] == [("success", 0), ("assisted", 1), ("failure", 1)]
    print_results(tmp_path)
    assert "a: 2 takeovers; 1 more succeeded with that help" in capsys.readouterr().out
    page = page_of(tmp_path / "helped")
    assert re.search(r"assisted.*Holds\s*0.*Takeovers\s*1\s*1.0 s", page.text, re.DOTALL)


def test_what_has_no_result_is_named_and_not_counted(trial, script, tmp_path, capsys):
    trial("a")
    trial("a", "cancelled", label="failure")
    wanted = {
        trial("a", "finished").path.name: "unlabelled",
        trial("a", "timeout").path.name: "unlabelled",
        trial("a", "cancelled", judged="failure").path.name: "cancelled",
        trial("a", dry=True).path.name: "dry run",
        script().move(0.1).write("demonstration").name: "no rollout",
    }
    twice = trial("a", write=False)
    twice.status(20, "running")
    wanted[twice.write("twice").name] = "several rollouts"
    killed = BagWriter(tmp_path / "killed", "{}", "pour")
    for entry in trial("a", write=False).entries()[:-4]:
        killed.write(*entry)
    killed.flush()
    killed.abandon()
    BagWriter(tmp_path / "empty", "{}", "pour").close()
    cut, damaged, mislabelled = (trial("a").path for _ in range(3))
    (cut / f"{cut.name}.mcap").write_bytes((cut / f"{cut.name}.mcap").read_bytes()[:200])
    (damaged / f"{damaged.name}.mcap").write_text("not a bag at all")
    (mislabelled / "labels.jsonl").write_text("sucess\n")
    (tmp_path / "unplugged").symlink_to(tmp_path / "nowhere")
    wanted |= {"killed": "half-written", cut.name: "half-written", "empty": "no rollout"}
    wanted |= dict.fromkeys((damaged.name, mislabelled.name, "unplugged"), "unreadable")

    results = read(tmp_path)
    assert {bag.path.name: bag.result for bag in results.bags if bag.exclusion} == wanted
    assert len(results.bags) == len(wanted) + 2 and scores(tmp_path) == {"a": (1, 2, 3)}
    print_results(results)
    printed = capsys.readouterr().out
    assert all(f"Not counted, {why}: {name}" in printed for name, why in wanted.items()) and "is damaged" in printed


def test_a_retried_trial_counts_once(trial, tmp_path):
    trial("a", "fault", number=1)
    trial("a", "success", number=1)
    trial("a", "success", number=2)
    trial("a", "cancelled", number=2)
    trial("a", "fault", number=1, folder="another day")
    assert [bag.result for bag in read(tmp_path).bags] == ["retried", "success", "retried", "cancelled", "failure"]
    assert scores(tmp_path) == {"a": (1, 2, 3)}


def test_bags_without_a_condition_group_by_their_settings(trial, tmp_path):
    for options in ({}, {}, {"ratio": 1.4}, {"task": "stir"}, {"model": "n"}):
        trial(None, **options)
    for name, seconds in (("retuned", 0.5), ("tuned for the next", 5)):
        trial(None, write=False).tune(seconds, ratio=2.0).write(name)
    trial("a")
    trial("a", model="n")
    assert {name: score[1] for name, score in scores(tmp_path).items()} == {
        "a: m": 1,
        "a: n": 1,
        "m, pour, ratio 1.1": 3,
        "m, pour, ratio 1.1 → 2.0": 1,
        "m, pour, ratio 1.4": 1,
        "m, stir, ratio 1.1": 1,
        "n, pour, ratio 1.1": 1,
    }


def test_released_bags_give_results():
    demonstration, rollout = bag_rows(read(RELEASED))
    assert demonstration.result == "no rollout" and scores(RELEASED) == {"demo, pour the milk": (1, 1, 0)}
    assert rollout.seconds == pytest.approx(7.105, abs=1e-3) and rollout.inferences == 12


def test_a_rollout_that_was_only_stopped_waits_for_its_label(rollout, tmp_path):
    rollout.drop("moh/outcome")
    bag = rollout.write()
    assert summarize_bag(bag).result == "unlabelled"
    add_label(bag, "success")
    assert scores(tmp_path) == {"m, pour": (1, 1, 0)}


def test_the_replay_pools_the_chunks_of_one_model(trial, tmp_path):
    bags = [trial("a", chunks=3), trial("b", "finished", chunks=9, ratio=1.4)]
    trial("c", chunks=2, model="n")
    results = read(tmp_path)
    pooled, other = pool_ratios(results.bags)
    assert [(pool.name, pool.bags, pool.sweep.count) for pool in (pooled, other)] == [("m", 2, 12), ("n", 1, 2)]
    for estimate in pooled.sweep.estimates:
        rule = Consensus(ratio=estimate.ratio)
        steps = np.mean([rule.cut(values, range(3, 31, 3))[0] for bag in bags for values in bag.disagreements])
        assert (estimate.mean_steps, estimate.per_second) == pytest.approx((steps, 20 / (steps - 1)), rel=1e-4)
    alone = sweep_ratios(results.bags[2].chunks, results.bags[2].events)
    assert [each.per_second for each in other.sweep.estimates] == [each.per_second for each in alone.estimates]


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(1)", " =1", "\t=1", '=a,"b"\n;=c 牛奶'])
def test_a_formula_stays_text(trial, tmp_path, text):
    trial(text, "fault", reason=text, task=text, model=text).path.rename(tmp_path / text)
    _, (_, *files) = write_results(tmp_path, tmp_path / "out.csv", workers=1)
    [condition], [bag], ratios = map(read_csv, files)
    cells = [condition["condition"], ratios[0]["model"], *(bag[key] for key in ("bag", "reason", "task", "model"))]
    assert cells == [f"'{text}"] * 6 and condition["rate_low"] == "0.0"


def test_markup_and_escape_codes_stay_text(trial, markup, parse_page, tmp_path, capsys):
    trial(markup, "fault", reason=markup, task=markup, model=markup)
    trial("[red]a[/b]\x1b[2J")
    results, (page, *_) = write_results(tmp_path, tmp_path / "out.html", workers=1)
    found = parse_page(page.read_text("utf-8"))
    assert found.tables["conditions"][1][0] == markup and not {"u", "script"} & dict(found.tags).keys()
    print_results(results)
    assert "[red]a[/b]?[2J" in capsys.readouterr().out


def test_only_a_report_s_own_files_are_replaced(trial, tmp_path):
    trial("a")
    _, files = write_results(tmp_path, tmp_path / "out.html", workers=1)
    assert write_results(tmp_path, tmp_path / "out.csv", workers=1)[1] == files
    files[2].write_bytes(edited := files[2].read_bytes().replace(b"notes", b"notes,my column"))
    with pytest.raises(MohError, match=r"out-bags\.csv exists and is no report"):
        write_results(tmp_path, tmp_path / "out.html", workers=1)
    assert files[2].read_bytes() == edited


def test_frames_are_not_decompressed(trial, tmp_path, monkeypatch):
    bag, sizes, decompress = trial("a", chunks=8, write=False), [], zstd.decompress
    for tick in range(3, 60):
        bag.add("image", tick / 20, messages.image(0, np.zeros((480, 640, 3), np.uint8)))
    path = bag.write()
    monkeypatch.setattr(zstd, "decompress", lambda data: sizes.append(len(raw := decompress(data))) or raw)
    assert len(summarize_bag(path).chunks) == 8 and 0 < sum(sizes) < 480 * 640


def test_the_command_writes_a_page_and_csv_without_torch_or_ros(trial, parse_page, tmp_path):
    for condition, outcome in [("a", "success")] * 3 + [("a", "fault"), ("b", "success"), ("b", "finished")]:
        trial(condition, outcome, folder="day")
    program = "import sys; sys.modules.update(torch=None, rclpy=None); from moh_ros.cli.main import main; main()"
    command = [sys.executable, "-c", program, "report", "day", "--workers", "2"]
    lines = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines[2].split() == ["a", "3/4", "75%", "30–95%", "0", "2.0", "3.0"]
    assert lines[-4:] == ["day.html", "day.csv", "day-bags.csv", "day-ratios.csv"]
    found = parse_page((tmp_path / "day.html").read_text("utf-8"))
    assert found.tables["conditions"][2][:6] == ["b", "1/1", "100%", "21–100%", "", "1"]
    assert "5 of 6 bags count" in found.text and len(found.tables["left-out"]) == 2 and len(found.tables["bags"]) == 7
    assert [row["success_rate"] for row in read_csv(tmp_path / "day.csv")] == ["0.75", "1.0"]
    assert [json.loads(row["trial"]) for row in read_csv(tmp_path / "day-bags.csv")] == [1, 2, 3, 4, 5, 6]


def test_a_bag_s_page_has_its_ending_label_and_condition(trial, page_of):
    found = page_of(trial("a", "timeout", reason="2 s are up", label="success").path)
    assert "Stopped at 2.10 s: timeout, 2 s are up" in found.text and "1, a" in found.text and "Holds0" in found.text
    assert [fields["data-outcome"] for _, fields in found.tags if "data-outcome" in fields] == ["success"]
