"""Names the checkpoints of other models, which cannot be imported."""

from collections.abc import Collection
from pathlib import Path

from moh_ros.errors import MohError
from moh_ros.policy.manifest import MANIFEST_FILE, read_json

_TYPES = {"act": "ACT", "smolvla": "SmolVLA", "diffusion": "Diffusion Policy", "groot": "GR00T", "openvla": "OpenVLA"}
_TYPES |= dict.fromkeys(("pi0_fast", "pi0fast"), "π0-FAST")
# A part of a tensor's name that only that model has.
_TENSORS = {
    "vlm_with_expert.": "smolvla",
    "encoder_latent_input_proj.": "act",
    "latent_out_proj.": "act",
    "diffusion.unet.": "diffusion",
    "noise_pred_net.": "diffusion",
    "eagle_model.": "groot",
    "vision_backbone.featurizer.": "openvla",
    "pi0_paligemma.": "pi0_fast",
}


def check_folder(folder: Path) -> None:
    """Refuses a folder whose small files show that it holds no π0, π0.5 or πreg checkpoint."""
    if (folder / "adapter_config.json").is_file() and not (folder / "model.safetensors").is_file():
        raise MohError(f"{folder} holds a PEFT adapter; merge it into its base model, and import that")
    if (folder / MANIFEST_FILE).is_file() and any(folder.glob("weights-*.safetensors")):
        raise MohError(f"{folder} is a model bundle already, which every command takes as it is")
    config = read_json(folder / "config.json") if (folder / "config.json").is_file() else None
    if not isinstance(config, dict):
        return
    name = config.get("type") or ("architectures" in config and config.get("model_type"))
    if isinstance(name, str) and name not in ("pi0", "pi05"):
        raise _refusal(folder, name)


def check_tensor_names(names: Collection[str], path: Path) -> None:
    """Refuses the weights of a model that has no action expert beside a PaliGemma."""
    if any(name.startswith("paligemma_with_expert.gemma_expert.") for name in names):
        return
    known = next((model for part, model in _TENSORS.items() if any(part in name for name in names)), None)
    if any(name.startswith("paligemma_with_expert.") for name in names):
        known = "pi0_fast"
    raise _refusal(path, known or f"another model (its first tensor is {min(names, default='absent')})")


def _refusal(source: Path, model: str) -> MohError:
    return MohError(
        f"{source} is a checkpoint of {_TYPES.get(model, model)}, and only π0, π0.5 and πreg can be imported; "
        "`moh train` makes a model from the same dataset"
    )
