from moh_ros.sim.scores import Outcome, difference, score, successes


def test_chunks_are_sorted_by_where_they_end():
    outcome = Outcome(chunks=[(0.0, 0.9, 18), (1.4, 1.75, 7), (1.9, 2.3, 8), (2.6, 3.4, 16), (3.4, 3.9, 10)])
    for now, command in (0.0, 0.04), (2.0, 0.01), (3.0, 0.0), (4.0, 0.03):
        outcome.note_gripper(now, command)
    assert outcome.gripper == [2.0, 4.0]
    assert (outcome.steps_before_grasps(), outcome.steps_in_free_motion()) == ([7], [18, 16])


def test_episodes_are_paired_by_their_layouts():
    first, second = (score([Outcome(bool(done)) for done in each], "ab") for each in ([1, 0, 1, 1], [0, 0, 1, 1]))
    assert successes(first, second) == [True, True, False, True, False, True, False, True]
    assert difference(successes(first), successes(second))["difference"] == 0.25
