"""From a client's request to the steps that it should execute."""

import logging
from typing import TYPE_CHECKING, Any

import numpy as np

from moh_ros.errors import MohError
from moh_ros.policy.action_spaces import ChainedSpace
from moh_ros.policy.consensus import Consensus
from moh_ros.policy.runner import PolicyRunner
from moh_ros.serve.clients import Request, recognize
from moh_ros.tasks import instruction

if TYPE_CHECKING:
    from moh_ros.policy.policy import Policy

log = logging.getLogger(__name__)


class PolicyService:
    """One thread at a time may call `answer`. A request's own settings override these, for that request alone."""

    def __init__(
        self, policy: "Policy", consensus: Consensus, whole_chunk: bool = False, prompt: str | None = None
    ) -> None:
        self._policy, self._consensus, self._whole_chunk = policy, consensus, whole_chunk
        self._runner = PolicyRunner(policy, ChainedSpace())  # Clients speak in the units of the training data.
        self._prompt = policy.manifest.serving.prompt if prompt is None else instruction(prompt)
        consensus.check(policy.horizons)
        if self._prompt is not None:
            policy.processor.prompt_tokenizer.check(self._prompt)
        if len(policy.horizons) > 1 and not (whole_chunk or consensus.fixed_steps):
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
        if len(policy.horizons) == 1 and not consensus.fixed_steps:  # No consensus: the client chooses, as with openpi.
            steps = min(policy.horizons[0], client.exact_steps or policy.horizons[0])
            consensus = consensus.model_copy(update={"fixed_steps": steps})
        state, prompt = client.read_state(request), self._read_prompt(request)
        chunk, agreed, threshold, seconds = self._runner.infer(images, state, prompt, consensus, noise)
        # Clients may index every array by step, so none is shorter than the actions.
        return {
            "actions": chunk.actions if whole_chunk else agreed,
            "replan_steps": len(agreed),
            "disagreement": chunk.disagreement,
            "threshold": threshold,
            "gate_weights": chunk.gate_weights,
            "policy_timing": {"infer_ms": 1000 * seconds},
        }

    def _settings(self, request: Request) -> tuple[Consensus, bool]:
        changes, whole_chunk = request.get("consensus", {}), request.get("whole_chunk", self._whole_chunk)
        if not isinstance(changes, dict) or not isinstance(whole_chunk, bool):
            raise MohError("'consensus' must be a map, and 'whole_chunk' true or false")
        consensus = Consensus.parse(self._consensus.model_dump() | changes, "consensus") if changes else self._consensus
        consensus.check(self._policy.horizons)
        return consensus, whole_chunk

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
