"""Reads a checkpoint's tensors and the architecture that they imply, and refuses other models by name."""

import math
import pickle
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

import torch
from torch import Tensor

from moh_ros.errors import MohError
from moh_ros.importers.metadata import optional_json
from moh_ros.importers.weight_map import EXPERT, LANGUAGE, TEXT_TABLE, TIED_TABLE, UNUSED_HEAD, VISION, WeightMap
from moh_ros.model.config import PRESETS, ModelConfig, StackConfig
from moh_ros.policy.bundle import check_tensors, read_safetensors
from moh_ros.policy.manifest import MANIFEST_FILE
from moh_ros.progress import track

WEIGHT_FILES = ("model.safetensors", "model.pt")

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


class Checkpoint:
    """The tensors of a weights file, or of the one in a folder. They are memory-mapped, not loaded."""

    def __init__(self, source: Path) -> None:
        found = [source] if source.is_file() else [source / name for name in WEIGHT_FILES if (source / name).is_file()]
        if len(found) != 1:
            raise MohError(_explain_absence(source))
        self.path, self.folder = found[0], found[0].parent
        self._tensors = {_canonical_name(name): tensor for name, tensor in _read(self.path).items()}
        _check_tensor_names(self._tensors, self.path)
        self._tensors.pop(UNUSED_HEAD, None)
        if (tied := self._tensors.pop(TIED_TABLE, None)) is not None:
            self._tensors.setdefault(TEXT_TABLE, tied)

    @property
    def kind(self) -> str:
        """pi05, pi0 or pireg, by the names of the tensors."""
        if any(name.startswith("time_mlp_") for name in self._tensors):
            return "pi05"
        return "pi0" if any(name.startswith("action_time_mlp_") for name in self._tensors) else "pireg"

    def architecture(self) -> ModelConfig:
        """The preset of this `kind`, with the sizes and the gate that the tensors have."""
        width, _, patch, _ = self._shape(f"{VISION}.embeddings.patch_embedding.weight", 4)
        patches = self._shape(f"{VISION}.embeddings.position_embedding.weight")[0]
        tower = self._stack(f"{VISION}.encoder", "fc1").model_dump() | {"width": width}
        head_dim = self._shape(f"{LANGUAGE}.layers.0.self_attn.k_proj.weight")[0]
        return PRESETS[self.kind].with_options(
            vision=tower | {"kind": "siglip", "patch_size": patch, "image_size": patch * math.isqrt(patches)},
            backbone=self._stack(LANGUAGE, "up_proj"),
            expert=self._stack(EXPERT, "up_proj"),
            heads=self._shape(f"{LANGUAGE}.layers.0.self_attn.q_proj.weight")[0] // head_dim,
            head_dim=head_dim,
            vocabulary=self._shape(TEXT_TABLE)[0],
            action_dim=self._shape("action_out_proj.weight")[0],
            gate=any(name.startswith("gate_") for name in self._tensors),
        )

    def weights(self, config: ModelConfig) -> Iterator[tuple[str, Tensor]]:
        """Checks every tensor's name, shape and type at once, then yields our state dict's items one at a time."""
        weight_map = WeightMap(config)
        check_tensors(self._tensors, weight_map.shapes, self.path)
        for name, tensor in self._tensors.items():
            if not tensor.is_floating_point() or tensor.itemsize < 2:
                raise MohError(f"{self.path}: tensor {name} is {tensor.dtype}; quantised weights cannot be imported")
        return (
            (name, source.join([self._tensors[part] for part in source.parts]))
            for name, source in track(weight_map.used.items(), "Importing")
        )

    def _shape(self, name: str, dims: int = 2) -> torch.Size:
        if name not in self._tensors:
            raise MohError(f"{self.path}: missing tensor {name}")
        shape = self._tensors[name].shape
        if len(shape) != dims or 0 in shape:
            raise MohError(f"{self.path}: tensor {name} has shape {tuple(shape)}")
        return shape

    def _stack(self, name: str, up: str) -> StackConfig:
        start = f"{name}.layers."
        layers = Counter(key.removeprefix(start).split(".")[0] for key in self._tensors if key.startswith(start))
        mlp_width, width = self._shape(f"{start}0.mlp.{up}.weight")
        depth = sum(2 * tensors > layers["0"] for tensors in layers.values())  # A stray tensor is no layer.
        return StackConfig(width=width, depth=depth, mlp_width=mlp_width)


def check_folder(folder: Path) -> None:
    """Refuses a folder whose small files show that it holds no π0, π0.5 or πreg checkpoint."""
    if (folder / "adapter_config.json").is_file() and not (folder / "model.safetensors").is_file():
        raise MohError(f"{folder} holds a PEFT adapter; merge it into its base model, and import that")
    if (folder / MANIFEST_FILE).is_file() and any(folder.glob("weights-*.safetensors")):
        raise MohError(f"{folder} is a model bundle already, which every command takes as it is")
    config = optional_json(folder / "config.json")
    name = config.get("type") or ("architectures" in config and config.get("model_type"))
    if isinstance(name, str) and name not in ("pi0", "pi05"):
        raise _refusal(folder, name)


def _check_tensor_names(names: Collection[str], path: Path) -> None:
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


def _canonical_name(name: str) -> str:
    """Less the prefixes of LeRobot, DDP and torch.compile, and with the level that newer transformers leave out."""
    name = re.sub(r"^((model|module|_orig_mod)\.)+", "", name)
    return re.sub(r"\.vision_tower\.(?!vision_model\.)", ".vision_tower.vision_model.", name)


def _explain_absence(folder: Path) -> str:
    if (folder / "params").is_dir():
        return f"{folder} is a JAX checkpoint; convert it with openpi's examples/convert_jax_model_to_pytorch.py"
    if (folder / "model.safetensors.index.json").is_file():
        return f"{folder} is a sharded checkpoint; save it as one model.safetensors"
    below = sorted(
        str(path) for name in WEIGHT_FILES for depth in (0, 1, 2) for path in folder.glob("*/" * depth + name)
    )
    return f"{folder} must hold just one of {', '.join(WEIGHT_FILES)}" + (f"; name one of {below[:6]}" if below else "")


def _read(path: Path) -> dict[str, Tensor]:
    if path.suffix == ".safetensors":
        return read_safetensors(path)[0]
    try:
        tensors = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (RuntimeError, OSError, pickle.UnpicklingError, EOFError) as error:
        reason = str(error).partition("\n")[0].partition(". ")[0]  # The rest advises to load it unsafely.
        raise MohError(f"{path} is truncated or is no plain state dict: {reason}") from None
    if not isinstance(tensors, dict) or not all(
        isinstance(name, str) and isinstance(tensor, Tensor) for name, tensor in tensors.items()
    ):
        raise MohError(f"{path} is no state dict: it must hold named tensors and nothing else")
    return tensors
