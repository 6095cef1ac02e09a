"""From a client's request, wherever it puts its pictures and its state, to the steps that it should execute."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from moh_ros.errors import MohError
from moh_ros.policy.action_spaces import ChainedSpace
from moh_ros.policy.consensus import Consensus
from moh_ros.policy.runner import PolicyRunner
from moh_ros.tasks import instruction

Request = Mapping[Any, Any]
_ALOHA_CAMERAS = ("cam_high", "cam_left_wrist", "cam_right_wrist")

if TYPE_CHECKING:
    from moh_ros.policy.policy import Policy

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClientFormat:
    name: str
    state: tuple[str, ...]  # The keys of the state's parts.
    cameras: tuple[str, ...] = ()  # The scene's key, then the wrist's. Without them, "images" maps names to pictures.
    exact_steps: int | None = None  # The length of chunk on which openpi's own client insists.

    def read_state(self, request: Request) -> np.ndarray:
        return np.concatenate([np.atleast_1d(_array(request, key)) for key in self.state], axis=None)

    def read_images(self, request: Request, cameras: Sequence[str], unmasked: Sequence[str]) -> dict[str, np.ndarray]:
        """A picture for each `unmasked` one of the model's `cameras`: by name, or else by its place on the robot."""
        pictures = request if self.cameras else request.get("images")
        if not isinstance(pictures, dict):
            raise MohError(f"the request needs 'images', a map with the keys {', '.join(unmasked)}")
        keys = {name: name for name in unmasked}
        theirs = self.cameras or _ALOHA_CAMERAS
        if self.cameras or (theirs[0] in pictures and not set(cameras) & set(theirs)):
            by_place = sorted(cameras, key=lambda name: ("wrist" in name, "right" in name))
            keys = dict(zip(by_place, theirs, strict=False))
            if not set(unmasked) <= set(keys) or any(key in pictures for key in theirs[len(cameras) :]):
                raise MohError(f"the model's cameras {', '.join(unmasked)} do not fit the client's {', '.join(theirs)}")
        return {name: _picture(pictures, keys[name]) for name in unmasked}


CLIENTS = (
    ClientFormat("LIBERO", ("observation/state",), ("observation/image", "observation/wrist_image")),
    ClientFormat(
        "DROID",
        ("observation/joint_position", "observation/gripper_position"),
        ("observation/exterior_image_1_left", "observation/wrist_image_left"),
        exact_steps=10,
    ),
    ClientFormat("ALOHA, RoboTwin or plain", ("state",)),
)


def recognize(request: Request) -> ClientFormat:
    for client in CLIENTS:
        if client.state[0] in request:
            return client
    valid = "; ".join(f"{', '.join((*(each.cameras or ('images',)), *each.state))} ({each.name})" for each in CLIENTS)
    raise MohError(f"the request holds no state; valid keys: {valid}")


def _array(source: Request, key: str) -> np.ndarray:
    if key not in source:
        raise MohError(f"the request has no {key!r}")
    value = source[key]
    if isinstance(value, list) and all(isinstance(item, int | float) for item in value):
        value = np.array(value, float)
    if not isinstance(value, np.ndarray | int | float) or np.asarray(value).dtype.kind not in "fiu":
        raise MohError(f"{key!r} must be an array of numbers")
    return np.asarray(value)


def _picture(source: Request, key: str) -> np.ndarray:
    """Channels first or last, as bytes or as floats from 0 to 1."""
    image = _array(source, key)
    if image.ndim == 3 and image.shape[0] == 3 != image.shape[2]:
        image = image.transpose(1, 2, 0)
    if image.dtype.kind != "f":
        return image
    if not ((image >= 0) & (image <= 1.001)).all():
        raise MohError(f"{key!r} holds floats, which must be from 0 to 1")
    return (255 * image).round().astype(np.uint8)


class PolicyService:
    """One thread at a time may call `answer`. A request's own settings override these, for that request alone."""

    def __init__(
        self, policy: "Policy", consensus: Consensus, whole_chunk: bool = False, prompt: str | None = None
    ) -> None:
        self._policy, self._whole_chunk = policy, whole_chunk
        self._consensus = consensus = policy.manifest.consensus_with(consensus)
        self._runner = PolicyRunner(policy, ChainedSpace())  # Clients speak in the units of the training data.
        self._prompt = policy.manifest.serving.prompt if prompt is None else instruction(prompt)
        if self._prompt is not None:
            policy.processor.prompt_tokenizer.check(self._prompt)
        if consensus.ratio_has_effect(policy.horizons) and not whole_chunk:
            log.info(
                "Replies hold the %d to %d agreed steps. For a client that always executes K, pass --fixed-steps K",
                *(consensus.min_steps, consensus.max_steps(policy.horizons)),
            )

    def metadata(self) -> dict[str, Any]:
        policy, manifest = self._policy, self._policy.manifest
        return {
            "horizons": policy.horizons,
            "cameras": policy.cameras,
            "state_dims": manifest.state.dims,
            "action_dims": manifest.actions.dims,
            "consensus": self._consensus.model_dump(),
            "whole_chunk": self._whole_chunk,
            "backend": policy.backend_name,
        } | manifest.serving.model_dump(include={"reset_pose"}, exclude_none=True)

    def answer(self, request: Request) -> dict[str, Any]:
        policy, client = self._policy, recognize(request)
        consensus, whole_chunk = self._settings(request)
        images = client.read_images(request, policy.manifest.cameras, policy.cameras)
        noise = request.get("noise")
        if not isinstance(noise, np.ndarray | None):
            raise MohError("'noise' must be a NumPy array")
        if len(policy.horizons) == 1 and consensus.rule == "paper" and not consensus.fixed_steps:
            # There is no consensus: the client chooses, as with openpi.
            steps = min(policy.horizons[0], client.exact_steps or policy.horizons[0])
            consensus = consensus.model_copy(update={"fixed_steps": steps})
        state, prompt = client.read_state(request), self._read_prompt(request)
        chunk, agreed, scores, threshold, seconds, _ = self._runner.infer(images, state, prompt, consensus, noise)
        # Clients may index every array by step, so none is shorter than the actions.
        return {
            "actions": chunk.actions if whole_chunk else agreed,
            "replan_steps": len(agreed),
            "disagreement": chunk.disagreement,
            "scores": scores,
            "threshold": threshold,
            "gate_weights": chunk.gate_weights,
            "policy_timing": {"infer_ms": 1000 * seconds},
        }

    def _settings(self, request: Request) -> tuple[Consensus, bool]:
        changes, whole_chunk = request.get("consensus", {}), request.get("whole_chunk", self._whole_chunk)
        if not isinstance(changes, dict) or not isinstance(whole_chunk, bool):
            raise MohError("'consensus' must be a map, and 'whole_chunk' true or false")
        consensus = Consensus.parse(self._consensus.model_dump() | changes, "consensus")
        return self._policy.manifest.consensus_with(consensus), whole_chunk

    def _read_prompt(self, request: Request) -> str:
        prompt = request.get("prompt")
        if isinstance(prompt, np.ndarray) and prompt.size == 1:
            prompt = prompt.item()
        if isinstance(prompt, bytes):
            try:
                return prompt.decode()
            except UnicodeDecodeError:
                raise MohError("'prompt' is not UTF-8") from None
        if prompt is None and self._prompt is None:
            raise MohError("the request has no 'prompt'; send one, or start the server with --prompt")
        return self._prompt if prompt is None else prompt  # type: ignore[return-value]
