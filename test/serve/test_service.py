"""Each kind of client, through the real openpi-client."""

import numpy as np
import pytest

from moh_ros import MohError, consensus_steps
from moh_ros.policy.manifest import Serving
from moh_ros.serve.service import recognize

ALOHA = ("cam_high", "cam_left_wrist", "cam_right_wrist", "cam_low")


@pytest.mark.parametrize("cameras", [("scene", "wrist"), ("wrist", "scene")])
def test_libero_gets_the_agreed_steps(serve, bundle, libero, frames, cameras):
    served = serve(bundle(cameras), {"ratio": 1.2})
    chunk = served.policy.predict(
        {"scene": frames[0], "wrist": frames[1]}, libero["observation/state"], "pour the milk"
    )
    steps = consensus_steps(chunk.disagreement, served.policy.horizons, ratio=1.2)
    reply = served.client.infer(libero)
    assert reply["replan_steps"] == steps and reply["threshold"] == pytest.approx(1.2 * chunk.disagreement[:5].mean())
    np.testing.assert_array_equal(reply["actions"], chunk.actions[:steps])
    np.testing.assert_array_equal(reply["gate_weights"], chunk.gate_weights)
    np.testing.assert_array_equal(served.client.infer(libero | {"whole_chunk": True})["actions"], chunk.actions)


def test_a_requests_settings_hold_for_it_alone(serve, bundle, libero):
    client = serve(bundle(), {"ratio": 1e-6}).client
    changes = [{"ratio": np.float32(99)}, {}, {"fixed_steps": 25}, {"ratio": 99, "min_horizons": 2}, {"min_steps": 7}]
    assert [len(client.infer(libero | {"consensus": each})["actions"]) for each in changes] == [15, 5, 25, 27, 7]


def test_noise_makes_a_flow_head_repeat_itself(serve, bundle, libero):
    client, fixed = serve(bundle(head="flow"), whole_chunk=True).client, libero | {"noise": np.ones((30, 16))}
    first, second, drawn = (client.infer(request)["actions"] for request in (fixed, fixed, libero))
    assert first.shape == (30, 7) and np.array_equal(first, second) and not np.allclose(first, drawn)


def test_droid_gets_the_ten_steps_that_it_asserts(serve, bundle, frames):
    served = serve(bundle(dims=(8, 8), horizons=(15,), gate=False))
    request = {
        "observation/exterior_image_1_left": frames[0].transpose(2, 0, 1).astype(np.float32) / 255,
        "observation/wrist_image_left": frames[1],
        "observation/joint_position": np.arange(7.0),
        "observation/gripper_position": np.float64(7),
        "prompt": b"stir",
    }
    chunk = served.policy.predict({"scene": frames[0], "wrist": frames[1]}, np.arange(8), "stir")
    np.testing.assert_array_equal(served.client.infer(request)["actions"], chunk.actions[:10])


def test_alohas_broker_steps_through_a_chunk_without_a_prompt(serve, bundle, frames):
    broker = pytest.importorskip("openpi_client.action_chunk_broker").ActionChunkBroker
    fields = {"joint_space": "pi_aloha", "serving": Serving(prompt="stir", reset_pose=(0, -1.5))}
    served = serve(bundle(ALOHA[:3], (14, 14), fields, horizons=(50,), gate=False))
    assert served.client.get_server_metadata()["reset_pose"] == [0, -1.5]
    images, state = dict(zip(ALOHA, frames, strict=True)), np.full(14, 0.5)
    request = {"state": state, "images": {name: image.transpose(2, 0, 1) for name, image in images.items()}}
    stepper = broker(served.client, action_horizon=25)
    chunk = served.policy.predict({name: images[name] for name in ALOHA[:3]}, state, "stir")
    np.testing.assert_array_equal([stepper.infer(request)["actions"] for _ in range(25)], chunk.actions[:25])


def test_any_other_model_takes_its_cameras_names(serve, bundle, frames):
    served = serve(bundle(("top", "side", "hand")), {"fixed_steps": 9}, prompt="pour_milk")
    images = dict(zip(("hand", "top", "side"), frames, strict=False))
    reply = served.client.infer({"images": images, "state": [0, 1, 2, 3, 4, 5, 6, 7.0]})
    np.testing.assert_array_equal(
        reply["actions"], served.policy.predict(images, np.arange(8), "pour the milk").actions[:9]
    )


@pytest.mark.parametrize(
    ("cameras", "sent", "outcome"),
    [
        (("right_wrist", "base", "left_wrist"), 3, [2, 0, 1]),
        (("top",), 1, [0]),
        (("cam_right_wrist", "cam_high"), 4, [2, 0]),
        (("base", "wrist"), 3, "do not fit"),
        (ALOHA[:3], 1, "has no 'cam_left_wrist'"),
    ],
)
def test_pictures_reach_their_cameras_or_none_does(frames, cameras, sent, outcome):
    request = {"state": [], "images": dict(zip(ALOHA[:sent], frames, strict=False))}
    if isinstance(outcome, str):
        with pytest.raises(MohError, match=outcome):
            recognize(request).read_images(request, cameras, cameras)
    else:
        images = recognize(request).read_images(request, cameras, cameras)
        np.testing.assert_array_equal([images[name] for name in cameras], [frames[index] for index in outcome])


def test_a_camera_that_the_client_lacks_must_be_masked(libero):
    cameras, client = ("base", "left_wrist", "right_wrist"), recognize(libero)
    assert list(client.read_images(libero, cameras, cameras[:2])) == ["base", "left_wrist"]
    for model in (cameras, ("wrist",)):
        with pytest.raises(MohError, match="do not fit"):
            client.read_images(libero, model, model)
