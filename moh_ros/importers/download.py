"""Fetches a checkpoint from the Hugging Face Hub, and PaliGemma's tokenizer."""

import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from urllib.request import urlopen

from moh_ros.errors import MohError
from moh_ros.importers.checkpoint import WEIGHT_FILES, check_folder
from moh_ros.importers.openpi import STATISTICS_FILE
from moh_ros.policy.prompt import read_tokenizer
from moh_ros.resources import user_cache
from moh_ros.scratch import scratch_folder

TOKENIZER_URL = "https://storage.googleapis.com/big_vision/paligemma_tokenizer.model"
HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)((?:/\w[\w.-]*)*)/?(?:@(\S+))?")
SMALL_FILES = (
    "*config.json",
    "policy_p*processor*",
    f"assets/*{STATISTICS_FILE}",
    STATISTICS_FILE,
    "tokenizer/*.model",
)

log = logging.getLogger(__name__)


def locate(source: str | Path, destination: Path, check: Callable[[Path], None]) -> Path:
    """A path that exists, or else the download of `[hf://]owner/name[/folder][@revision]`.

    The weights are fetched last: once `check` has passed the folder of the other files, and only if there is room for
    them and for a bundle at `destination`.
    """
    path = Path(source).expanduser()
    if source and path.exists():
        return path
    name = HUB_NAME.fullmatch(str(source).removeprefix("hf://"))
    # A slip in a relative path must not fetch a stranger's model.
    if isinstance(source, Path) or not name or (not source.startswith("hf://") and Path(path.parts[0]).exists()):
        raise MohError(f"{source} does not exist; for a Hugging Face repository, write hf://owner/name")
    repository, inside = name[1], PurePosixPath(name[2].lstrip("/"))
    log.info("Fetching %s from the Hugging Face Hub", repository / inside)
    small = [*(inside / pattern for pattern in SMALL_FILES), inside.parent / STATISTICS_FILE]
    snapshot = _download(repository, name[3], small)
    check_folder(folder := snapshot / inside)
    if not any((folder / file).is_file() for file in WEIGHT_FILES):
        size = _weights_size(repository, snapshot.name, inside)  # A snapshot is named by its commit.
        _check_room(size, snapshot, destination)
        check(folder)
        _download(repository, snapshot.name, [inside / file for file in WEIGHT_FILES])
    return folder


@contextmanager
def _hub_errors(repository: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The client's errors have no common base across its releases.
        raise MohError(f"{repository} is no path here, and the Hugging Face Hub did not give it: {error}") from None


def _download(repository: str, revision: str | None, patterns: list[PurePosixPath]) -> Path:
    from huggingface_hub import snapshot_download

    with _hub_errors(repository):
        return Path(snapshot_download(repository, revision=revision, allow_patterns=list(map(str, patterns))))


def _weights_size(repository: str, revision: str, inside: PurePosixPath) -> int:
    from huggingface_hub import HfApi

    with _hub_errors(repository):
        entries = HfApi().list_repo_tree(repository, revision=revision, recursive=True)
        sizes = {PurePosixPath(entry.path): getattr(entry, "size", 0) for entry in entries}
    weights = [path for path in sizes if path.name in WEIGHT_FILES]
    if not any(path.parent == inside for path in weights):
        found = ", ".join(str(repository / path.parent) for path in weights)
        raise MohError(f"{repository / inside} holds no {' or '.join(WEIGHT_FILES)}; valid: {found or 'none'}")
    return sum(sizes[path] for path in weights if path.parent == inside)


def _check_room(size: int, *folders: Path) -> None:
    """Refuses unless each of `folders`, which need not exist yet, can take `size` more bytes."""
    places = [next(path for path in (folder, *folder.absolute().parents) if path.exists()) for folder in folders]
    for place in places:
        needed = size * sum(other.stat().st_dev == place.stat().st_dev for other in places)
        if not place.is_dir() or not os.access(place, os.W_OK):
            raise MohError(f"{place} is no folder that can be written")
        if (free := shutil.disk_usage(place).free) < needed:
            raise MohError(f"the import needs {needed / 1e9:.1f} GB on the disk of {place}, which has {free / 1e9:.1f}")


def fetch_tokenizer() -> Path:
    """The path of PaliGemma's tokenizer in the user's cache, where it is downloaded if need be."""
    path = user_cache() / "paligemma_tokenizer.model"
    with suppress(MohError):  # A copy that is missing or damaged is fetched again.
        read_tokenizer(path)
        return path
    log.info("Fetching %s", TOKENIZER_URL)
    path.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(path.parent) as scratch:
        draft = scratch / path.name
        try:
            with urlopen(TOKENIZER_URL, timeout=30) as response:
                draft.write_bytes(response.read())
            read_tokenizer(draft)
        except (OSError, HTTPException, MohError) as error:
            raise MohError(f"cannot fetch {TOKENIZER_URL}: {error}; name a copy with --tokenizer") from None
        return draft.replace(path)
