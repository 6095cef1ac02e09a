import numpy as np
import pytest

from moh_ros.report.chunks import match_by_time
from moh_ros.report.reading import read_run

TIMES = np.cumsum(np.random.default_rng(0).uniform(0.05, 0.7, 30))


@pytest.mark.parametrize("lost", [[], [0], [1], [28], [29], [12, 13], [3, 20], list(range(7)), list(range(1, 30))])
def test_a_lost_message_shifts_no_other(lost):
    kept = np.delete(np.arange(30), lost)
    assert match_by_time(TIMES, TIMES[kept] + 0.001) == dict(enumerate(kept))
    assert match_by_time(TIMES[kept], TIMES - 0.001) == {part: owner for owner, part in enumerate(kept)}


def test_messages_that_a_stalled_recorder_gets_at_once_keep_their_order():
    owners, parts = np.arange(30) * 0.25, np.arange(30) * 0.25 + 0.001
    owners[11:13], parts[10:13] = 3.1 + np.arange(2) * 1e-4, 3.101 + np.arange(3) * 1e-4
    assert match_by_time(owners, parts) == {index: index for index in range(30)}


def test_the_token_finds_the_chunk_of_a_message_that_is_late(rollout):
    late = ("moh/disagreement", "moh/threshold", "moh/gate_weights", "moh/inference")
    rollout.log = [(topic, time + 2 * 10**9 * (topic in late), message) for topic, time, message in rollout.log]
    for chunk, disagreement in zip(read_run(rollout.write()).chunks, rollout.disagreements, strict=True):
        assert (chunk.disagreement == disagreement).all() and chunk.gate_weights.shape == (30, 10)
        assert chunk.threshold == 1.1 * disagreement[:5].mean()


@pytest.mark.parametrize("tokens", [True, False])
def test_each_chunk_gets_its_own_disagreement_threshold_and_latency(script, tokens):
    rollout = script().move(6).tune(0)
    rollout.infer(0.2, 12, tokens)
    rollout.drop("moh/disagreement", 0.1, 0.3)
    first, *others = read_run(rollout.write()).chunks
    assert first.disagreement is None and [chunk.steps for chunk in others] == rollout.cuts[1:]
    for chunk, disagreement in zip(others, rollout.disagreements[1:], strict=True):
        assert (chunk.disagreement == disagreement).all() and chunk.gate_weights.shape == (30, 10)
        assert chunk.threshold == pytest.approx(1.1 * disagreement[:5].mean())
        assert (chunk.model_ms, chunk.latency_ms, chunk.age_ms, chunk.limit) == pytest.approx((10, 12, 30, 15))


def test_a_latched_chunk_from_before_the_recording_is_not_counted(script):
    bag = script().move(4).tune(0)
    bag.infer(-60, 1)
    stale = next(message for topic, _, message in bag.log if topic == "moh/chunk")
    del bag.log[-5:]
    bag.add("moh/chunk", 0, stale)
    bag.infer(0.2, 6)
    assert [chunk.steps for chunk in read_run(bag.write()).chunks] == bag.cuts[1:]
