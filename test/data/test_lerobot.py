import json

import av
import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from moh_ros.control.robot import load_robot
from moh_ros.data.discovery import find_sources
from moh_ros.data.episodes import DataOptions
from moh_ros.errors import MohError

FPS, LENGTH, TASKS = 10, 5, ["lift", "drop é"]
VIDEO, STILL = "observation.images.top", "observation.images.side"


def colour(episode, step):
    return np.full((16, 16, 3), (30 + 40 * (step % 6), 50 + 60 * episode, 200), np.uint8)


def write_video(path, episodes, lengths=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", FPS, width=16, height=16, options={"g": "3", "qmax": "2"})
        frames = [
            av.VideoFrame.from_ndarray(colour(e, step), "rgb24")
            for e in episodes
            for step in range((lengths or {}).get(e, LENGTH))
        ]
        for frame in [*frames, None]:
            container.mux(stream.encode(frame))


def write_table(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path)


def write_dataset(root, version, names=("a.pos", "b.pos", "gripper.pos"), late_frame=None):
    def rows(episode):
        return [
            {
                "observation.state": [episode, step, 1.0],
                "action": [episode, step + 1, 2.0],
                STILL: {"bytes": cv2.imencode(".png", colour(episode, step)[..., ::-1])[1].tobytes(), "path": "x"},
                "timestamp": (step + (step == late_frame)) / FPS,
                "episode_index": episode,
                "task_index": episode,
            }
            for step in range(LENGTH)
        ]

    vector = {"dtype": "float32", "shape": [3], "names": names}
    features = {"observation.state": vector, "action": vector, VIDEO: {"dtype": "video"}, STILL: {"dtype": "image"}}
    info = {"codebase_version": version, "fps": FPS, "chunks_size": 1000, "features": features}
    episodes = [{"episode_index": episode, "length": LENGTH} for episode in range(2)]
    (root / "meta").mkdir(parents=True)
    if version == "v3.0":
        place = "chunk-{chunk_index:03d}/file-{file_index:03d}"
        write_table(root / "data/chunk-000/file-000.parquet", rows(0) + rows(1))
        write_video(root / "videos" / VIDEO / "chunk-000/file-000.mp4", range(2))
        for index, row in enumerate(episodes):
            row |= {f"{part}/{name}_index": 0 for part in ("data", f"videos/{VIDEO}") for name in ("chunk", "file")}
            row[f"videos/{VIDEO}/from_timestamp"] = index * LENGTH / FPS
        write_table(root / "meta/episodes/chunk-000/file-000.parquet", episodes)
        write_table(
            root / "meta/tasks.parquet", [{"task_index": i, "__index_level_0__": t} for i, t in enumerate(TASKS)]
        )
    else:
        place = "chunk-{episode_chunk:03d}/episode_{episode_index:06d}"
        for index in range(2):
            write_table(root / f"data/chunk-000/episode_{index:06}.parquet", rows(index))
            write_video(root / "videos" / VIDEO / f"chunk-000/episode_{index:06}.mp4", [index])
        tasks = [{"task_index": index, "task": task} for index, task in enumerate(TASKS)]
        for name, lines in (("episodes", episodes), ("tasks", tasks)):
            (root / f"meta/{name}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    info |= {"data_path": f"data/{place}.parquet", "video_path": f"videos/{{video_key}}/{place}.mp4"}
    (root / "meta/info.json").write_text(json.dumps(info))
    return root


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_values_frames_and_instructions(tmp_path, version):
    sources = find_sources([write_dataset(tmp_path, version)])
    layout = sources[0].layout()
    assert len(sources) == 2 and layout.cameras == ("top", "side") and layout.delta_dims == (0, 1)
    assert layout.embodiment.rate_hz == FPS and layout.embodiment.actions[0].joint == "a"
    for index, source in enumerate(sources):
        frames = []
        episode = source.read(layout, frames.append)
        assert episode.states.tolist() == [[index, step, 1] for step in range(LENGTH)]
        assert episode.actions.tolist() == [[index, step + 1, 2] for step in range(LENGTH)]
        assert episode.instructions == [TASKS[index]] * LENGTH
        expected = np.array([colour(index, step) for step in range(LENGTH)], int)
        assert np.array_equal([frame["side"] for frame in frames], expected)
        assert np.abs([frame["top"] for frame in frames] - expected).max() < 8


def test_bare_names_drive_no_arm_unless_a_robot_has_those_joints(tmp_path, make_robot):
    root = write_dataset(tmp_path / "joints", "v2.1", {"motors": ["b", "a", "grip"]})
    assert find_sources([root])[0].layout().embodiment is None
    robot = make_robot()
    source = find_sources([root], robot, "nod")[1]
    assert source.layout().cameras == ("top",)
    episode = source.read(type(source.layout())(("top",), robot.embodiment()), lambda frames: None)
    assert episode.states[3].tolist() == [3, 1, 1] and episode.instructions[0] == "nod"
    with pytest.raises(MohError, match="'x' is not one of robot"):
        find_sources([write_dataset(tmp_path / "poses", "v2.1", ["x", "y", "z"])], robot)


def test_faults_are_named(tmp_path):
    def fault(root, episode=1):
        with pytest.raises(MohError) as error:
            source = find_sources([root])[episode]
            source.read(source.layout(), lambda frames: None)
        return str(error.value)

    assert "a gap at 0.20 s" in fault(write_dataset(tmp_path / "late", "v3.0", late_frame=3))
    assert "valid: v2.0" in fault(write_dataset(tmp_path / "old", "v1.6"))
    root = write_dataset(tmp_path / "cut", "v3.0")
    [video] = root.rglob("*.mp4")
    write_video(video, [0])
    assert "has no frame there" in fault(root)
    video.write_text("version https://git-lfs.github.com/spec/v1")
    assert "damaged" in fault(root)
    video.unlink()
    assert "file-000.mp4 is missing" in fault(root)
    (root / "meta/info.json").write_text("{}")
    assert "no LeRobot metadata" in fault(root)
    for change, words in (({"storage_format": "lance"}, "storage_format is lance"), ({"fps": 14}, "give 10 frames")):
        assert words in fault(edit_info(write_dataset(tmp_path / words, "v2.1"), **change))


def edit_info(root, features=(), **fields):
    info = json.loads((root / "meta/info.json").read_text()) | fields
    info["features"] |= dict(features)
    (root / "meta/info.json").write_text(json.dumps(info))
    return root


def edit_table(file, change):
    """`change` takes a row, and gives the values that replace its own."""
    write_table(file, [row | change(row) for row in pq.read_table(file).to_pylist()])


def read_all(root, robot=None, **options):
    """By episode, what was read or why not. Any that is read must have its own pictures."""
    results = {}
    for source in find_sources([root], robot, options=DataOptions(**options)):
        frames, index = [], source.entry.index
        try:
            results[index] = source.read(source.layout(), frames.append)
        except MohError as error:
            results[index] = str(error)
            continue
        for step, pictures in enumerate(frames):
            assert np.abs(np.array(list(pictures.values()), int) - colour(index, step)).max() < 8
    return results


def faults(root, **options):
    return {index: result for index, result in read_all(root, **options).items() if isinstance(result, str)}


LIST, TABLE = "meta/episodes/chunk-000/file-000.parquet", "data/chunk-000/file-000.parquet"
START, END = (f"videos/{VIDEO}/{name}_timestamp" for name in ("from", "to"))


@pytest.mark.parametrize("ends", [(0.3, 0.8), (0.5, 0.8), (None, None)], ids=["true", "stale", "absent"])
def test_a_short_video_never_lends_the_next_episodes_pictures(tmp_path, ends):
    root = write_dataset(tmp_path, "v3.0")
    write_video(next(root.rglob("*.mp4")), range(2), {0: 3})
    edit_table(root / LIST, lambda row: {START: 0.3 * row["episode_index"], END: ends[row["episode_index"]]})
    [(index, fault)] = faults(root).items()
    assert index == 0 and "5 rows, but only 3 frames" in fault


def test_a_stale_file_index_is_corrected(tmp_path):
    root = write_dataset(tmp_path, "v3.0")
    rows, [video] = pq.read_table(root / TABLE).to_pylist(), root.rglob("*.mp4")
    for index in range(2):
        write_table(root / f"data/chunk-000/file-00{index}.parquet", rows[index * LENGTH :][:LENGTH])
        write_video(video.with_stem(f"file-00{index}"), [index])
    edit_table(root / LIST, lambda row: {START: 0.0, END: 0.5})
    assert [episode.states[0, 0] for episode in read_all(root).values()] == [0, 1]


@pytest.mark.parametrize(
    ("version", "file", "whole"),
    [
        ("v3.0", LIST, [0, 1]),
        ("v2.1", "meta/episodes.jsonl", [0, 1]),
        ("v2.1", "meta/tasks.jsonl", [0]),
        ("v2.1", "data/chunk-000/episode_000000.parquet", [1]),
    ],
)
def test_a_damaged_table_is_named_and_costs_only_what_it_held(tmp_path, caplog, version, file, whole):
    root = write_dataset(tmp_path, version)
    (root / file).write_bytes((root / file).read_bytes()[:-5])
    assert [index for index, result in read_all(root).items() if not isinstance(result, str)] == whole
    assert f"{file} is damaged" in caplog.text


def test_lost_clips_are_not_guessed_and_an_episode_struck_from_the_list_stays_out(tmp_path, caplog):
    root = write_dataset(tmp_path / "lost", "v3.0")
    write_video(next(root.rglob("*.mp4")), range(2), {0: 3})
    (root / LIST).unlink()
    assert list(faults(root)) == [0, 1]
    root = write_dataset(tmp_path / "struck", "v2.1")
    (root / "meta/episodes.jsonl").write_text(json.dumps({"episode_index": 1, "length": LENGTH}))
    assert list(read_all(root)) == [1] and "episodes 0 are not used" in caplog.text


def test_depth_splits_failures_and_unused_features(tmp_path):
    extras = {"observation.images.range": {"dtype": "video", "info": {"is_depth_map": True}}}
    extras |= {"observation.effort": {"dtype": "float32"}, "next.success": {"dtype": "bool"}}
    root = edit_info(write_dataset(tmp_path, "v3.0"), extras, splits={"train": "0:1", "test": "1:2"})
    edit_table(root / TABLE, lambda row: {"next.success": row["episode_index"] == 1 and row["timestamp"] > 0.3})
    assert [source.held_out for source in find_sources([root])] == [False, True]
    failed, good = read_all(root).values()
    assert "it failed" in failed and not faults(root, include_failed=True)
    assert good.notes == ("these are not used: observation.images.range, observation.effort",)


@pytest.mark.parametrize(
    "names", [[["b", "a", "grip"]], {"grip": 2, "a": 1, "b": 0}, {"arm": ["b", "a"], "hand": "grip"}]
)
def test_nested_names(tmp_path, make_robot, names):
    [source, _] = find_sources([write_dataset(tmp_path, "v2.1", names)], make_robot())
    assert [action.joint for action in source.layout().embodiment.actions] == ["b", "a", "grip"]


def test_joints_can_be_named_but_not_against_the_datasets_own_names(tmp_path, make_robot):
    root = write_dataset(tmp_path / "unnamed", "v2.1", ["state"])
    with pytest.raises(MohError, match="with --joints a,b,grip"):
        find_sources([root], make_robot())
    assert read_all(root, make_robot(), joints=("b", "a", "grip"), units="robot")[1].actions[0].tolist() == [-1, 1, 2]
    episode = read_all(root, joints=("a", "-", "grip"))[1]
    assert episode.actions[0].tolist() == [1, 2] and "action[1]" in episode.notes[0]
    with pytest.raises(MohError, match="needs as many names, not 2"):
        read_all(root, joints=("a", "b"))
    with pytest.raises(MohError, match="in another order"):
        read_all(write_dataset(tmp_path / "named", "v2.1"), joints=("b", "a", "gripper"))


def test_changes_of_position_are_not_taken_for_positions(tmp_path):
    root = write_dataset(tmp_path, "v3.0")
    edit_table(root / TABLE, lambda row: {"action": [0.01, 0.01, 2.0]})
    assert "they are no positions" in faults(root)[1]


SO101 = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
COUNTS = np.array([2534, 2399, 2211, 2321, 4095])  # In each joint's calibrated range.
TICKS = np.random.default_rng(0).integers(400, 1900, (2, 20, 5))
DEGREES, NORMALIZED = (TICKS - COUNTS / 2) * 360 / 4095, TICKS / COUNTS * 200 - 100
LEGACY = DEGREES * [1, -1, 1, 1, 1] + [0, 90, 90, 0, 0]
SMOOTH = np.random.default_rng(0).uniform(-80, 80, (2, 20, 5))


def write_so_arm(root, poses, name="{}.pos", **fields):
    """Two episodes with `poses` (2, T, 5) and a gripper at 40."""
    write_dataset(root, "v3.0")
    picture = {"bytes": cv2.imencode(".png", np.zeros((2, 2, 3), np.uint8))[1].tobytes()}
    rows = [
        {"timestamp": step / FPS, "episode_index": index, "task_index": 0, STILL: picture}
        | dict.fromkeys(("observation.state", "action"), np.float32([*pose, 40]))
        for index, episode in enumerate(poses)
        for step, pose in enumerate(episode)
    ]
    write_table(root / TABLE, rows)
    edit_table(root / LIST, lambda row: {"length": len(poses[0])})
    vector = {"dtype": "float32", "shape": [6], "names": list(map(name.format, SO101))}
    return edit_info(root, {"observation.state": vector, "action": vector, VIDEO: {"dtype": "string"}}, **fields)


def so_arm_actions(root, robot, **options):
    sources = find_sources([root], robot and load_robot(robot), options=DataOptions(**options))
    return np.array([source.read(source.layout(), lambda _: None).actions for source in sources])


@pytest.mark.parametrize("robot", ["so101", None])
@pytest.mark.parametrize(
    ("poses", "name", "units", "expected"),
    [
        (DEGREES, "{}.pos", None, DEGREES),
        (NORMALIZED, "{}.pos", None, DEGREES),
        (NORMALIZED, "{}.pos", "degrees", DEGREES),
        (NORMALIZED, "{}.pos", "model", NORMALIZED),
        (LEGACY, "main_{}", None, DEGREES),
        (LEGACY + 0.01, "{}.pos", "legacy", DEGREES + np.array([0.01, -0.01, 0.01, 0.01, 0.01])),
        (np.array([DEGREES[0], NORMALIZED[1]]), "{}.pos", None, DEGREES),
        (SMOOTH, "{}.pos", "degrees", SMOOTH),
        (SMOOTH, "{}.pos", "normalized", SMOOTH * np.degrees([1.919, 1.745, 1.69, 1.658, 2.792]) / 100),
    ],
    ids=[
        "degrees",
        "normalized",
        "proven",
        "as it is",
        "legacy",
        "renamed legacy",
        "merged",
        "told",
        "told normalized",
    ],
)
def test_each_convention_of_the_so_arm_becomes_degrees(tmp_path, robot, poses, name, units, expected):
    actions = so_arm_actions(write_so_arm(tmp_path, poses, name), robot, units=units)
    assert actions[..., :5] == pytest.approx(expected, abs=1e-3) and (actions[..., 5] == 40).all()


@pytest.mark.parametrize(
    ("poses", "fields", "words"),
    [
        (SMOOTH, {}, "its files do not tell"),
        (SMOOTH.round(1), {}, "its files do not tell"),
        (np.radians(DEGREES), {}, "its files do not tell"),
        (LEGACY + 0.01, {}, r"shoulder_lift reaches 1\d\d"),
        (NORMALIZED, {"robot_type": "koch_follower"}, "recorded on a koch_follower"),
    ],
)
def test_units_that_the_files_leave_open_are_asked_for(tmp_path, poses, fields, words):
    with pytest.raises(MohError, match=f"{words}.*--units"):
        so_arm_actions(write_so_arm(tmp_path, poses, **fields), "so101")


@pytest.mark.parametrize("poses", [NORMALIZED, np.radians(DEGREES)], ids=["normalized", "radians"])
def test_a_robot_file_whose_model_sees_radians_gets_radians(tmp_path, poses):
    joints = {name: {"scale": 1} for name in SO101[:5]}
    (robot := tmp_path / "arm.yaml").write_text(json.dumps({"base": "so101", "groups": {"arm": {"joints": joints}}}))
    actions = so_arm_actions(write_so_arm(tmp_path / "data", poses), robot)
    assert actions[..., :5] == pytest.approx(np.radians(DEGREES), abs=1e-5)
