"""The calls into `lerobot`: its policy, between the processors that were saved with it."""

from pathlib import Path

import numpy as np
import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.policies.utils import prepare_observation_for_inference

from moh_ros.errors import MohError


class LeRobotInference:
    """Runs the policy in the folder `path` on the GPU if there is one, wherever it was trained."""

    def __init__(self, path: Path, robot_type: str | None) -> None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
        self._device, self._robot_type = torch.device(device), robot_type
        try:
            config = PreTrainedConfig.from_pretrained(path)
            config.device = device
            config.pretrained_backbone_weights = None  # Else it downloads ImageNet's, only to overwrite them.
            # Unless it is strict, it leaves a weight that the file lacks at random.
            self._policy = get_policy_class(config.type).from_pretrained(path, config=config, strict=True)
            if config.n_obs_steps == 1 and hasattr(config, "chunk_size"):
                self._policy.chunk_inference_spec()  # Refuses a policy that must be stepped, or keeps a memory.
            self._before, self._after = make_pre_post_processors(
                config, path, preprocessor_overrides={"device_processor": {"device": device}}
            )
        except Exception as error:
            raise MohError(f"lerobot cannot run {path}: {error}") from None

    def run(self, steps: list[dict[str, np.ndarray]], task: str, seed: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Takes dataset frames, the oldest first. Gives the (H, A) actions, and the same as the network gave them."""
        if seed is not None:
            torch.manual_seed(seed)
        for part in (self._policy, self._before, self._after):
            part.reset()
        is_mixed = self._device.type == "cuda" and self._policy.config.use_amp
        with torch.inference_mode(), torch.autocast(self._device.type, enabled=is_mixed):
            batches = [
                self._before(prepare_observation_for_inference(step, self._device, task, self._robot_type))
                for step in steps
            ]
            batch = batches[-1]
            if len(batches) > 1:
                batch |= {
                    key: torch.stack([each[key] for each in batches], 1) for key in self._policy.config.input_features
                }
            normalized = self._policy.predict_action_chunk(batch)
            actions = self._after(normalized)
        return actions[0].cpu().double().numpy(), normalized[0].float().cpu().numpy()
