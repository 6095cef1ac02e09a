"""A model bundle on disk: a manifest, safetensors weights and a tokenizer."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from moh_ros.errors import MohError
from moh_ros.model.model import MohModel, empty_model
from moh_ros.policy.manifest import (
    MANIFEST_FILE,
    TOKENIZER_FILE,
    Manifest,
    TextPrompt,
    find_bundle,
    read_manifest,
    write_manifest,
)
from moh_ros.scratch import scratch_folder

SHARD_BYTES = 256 << 20  # Writing holds one shard in memory.


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    model: MohModel  # On the CPU, in its stored types, mapped from the files.
    files: Mapping[Path, os.stat_result] = field(default_factory=dict)  # As they were when they were mapped.

    @property
    def tokenizer(self) -> Path | None:
        return self.folder / TOKENIZER_FILE if isinstance(self.manifest.prompt, TextPrompt) else None

    def check_unchanged(self) -> None:
        """Refuses weights whose files have been written over. One that was moved or deleted is still mapped whole."""
        for path, before in self.files.items():
            now = path.stat() if path.exists() else before
            if os.path.samestat(before, now) and (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
                raise MohError(f"{path} was written over while it was in use; start again")

    def copy_to_memory(self, part: nn.Module) -> None:
        """Makes a part of `model` independent of the files from now on."""
        self.check_unchanged()  # Reading past the end of a file that has shrunk would kill the process.
        for weight in part.parameters():
            weight.data = weight.data.clone()
        self.check_unchanged()


def load_bundle(model: str | Path, denoising_steps: int | None = None) -> Bundle:
    folder = find_bundle(model)
    manifest = read_manifest(folder)
    if denoising_steps is not None:
        manifest = manifest.model_copy(update={"model": manifest.model.with_options(denoising_steps=denoising_steps)})
    weights: dict[str, Tensor] = {}
    files = {path: path.stat() for path in sorted(folder.absolute().glob("weights-*.safetensors"))}
    for path in files:
        tensors, metadata = read_safetensors(path)
        horizons = list(manifest.model.horizons)
        if metadata.get("horizons", str(horizons)) != str(horizons):
            raise MohError(f"{folder}: the manifest has horizons {horizons}, but the weights {metadata['horizons']}")
        weights |= tensors
    network = empty_model(manifest.model)
    check_tensors(weights, {name: tuple(tensor.shape) for name, tensor in network.state_dict().items()}, folder)
    network.load_state_dict(weights, assign=True)
    return Bundle(folder, manifest, network.eval().requires_grad_(False), files)


def save_bundle(
    folder: Path, manifest: Manifest, weights: Iterable[tuple[str, Tensor]], tokenizer: Path | None = None
) -> None:
    """Writes a bundle whole or not at all, and never over another. `weights` is like `model.state_dict().items()`."""
    check_free(folder)
    folder.mkdir(parents=True, exist_ok=True)
    metadata = {"horizons": str(list(manifest.model.horizons))}
    with scratch_folder(folder) as draft:
        write_manifest(draft, manifest)
        for index, shard in enumerate(_shards(weights)):
            save_file(shard, path := draft / f"weights-{index:03}.safetensors", metadata)
            shutil.copymode(draft / MANIFEST_FILE, path)  # safetensors makes its files private.
        if tokenizer is not None:
            shutil.copyfile(tokenizer, draft / TOKENIZER_FILE)
        for path in sorted(draft.iterdir(), key=lambda path: path.name == MANIFEST_FILE):  # The manifest goes last.
            path.rename(folder / path.name)


def check_free(folder: Path) -> None:
    """Refuses a folder that holds any part of a bundle. Call it before long work that ends in `save_bundle`."""
    if any(any(folder.glob(pattern)) for pattern in (MANIFEST_FILE, TOKENIZER_FILE, "weights-*.safetensors")):
        raise MohError(f"{folder} already holds a model; choose another folder, or remove that one")


def read_safetensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A file's tensors, mapped and not read, and its metadata."""
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except SafetensorError as error:
        raise MohError(f"{path} is truncated or is no safetensors file: {error}") from None


def check_tensors(tensors: Mapping[str, Tensor], shapes: Mapping[str, tuple[int, ...]], source: Path) -> None:
    """Refuses any missing, extra or misshapen tensor, by name."""
    faults = [f"missing tensor {name}" for name in shapes if name not in tensors]
    faults += [f"unexpected tensor {name}" for name in tensors if name not in shapes]
    faults += [
        f"tensor {name} has shape {tuple(tensor.shape)}, not {shapes[name]}"
        for name, tensor in tensors.items()
        if tuple(tensor.shape) != shapes.get(name, tuple(tensor.shape))
    ]
    if faults:
        more = f"; and {len(faults) - 6} more" if len(faults) > 6 else ""
        raise MohError(f"{source}: {'; '.join(faults[:6])}{more}")


def _shards(weights: Iterable[tuple[str, Tensor]]) -> Iterator[dict[str, Tensor]]:
    shard: dict[str, Tensor] = {}
    for name, tensor in weights:
        # The extremes show any NaN or infinity, without a mask as large as the tensor.
        if not all(extreme.isfinite() for extreme in tensor.detach().aminmax()):
            raise MohError(f"tensor {name} holds values that are not finite")
        shard[name] = tensor.detach().cpu().contiguous()
        if sum(tensor.nbytes for tensor in shard.values()) >= SHARD_BYTES:
            yield shard
            shard.clear()
    if shard:
        yield shard
