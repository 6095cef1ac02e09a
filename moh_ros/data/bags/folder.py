"""Which files make up a bag, by its metadata or, where a kill left none, by their names."""

import re
from pathlib import Path
from typing import NamedTuple

import yaml

from moh_ros.data.bags.format import FORMAT, METADATA
from moh_ros.errors import MohError

_STORAGE_SUFFIXES = (".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
_COUNTER_FIRST = re.compile(r"(?P<number>\d+)_(?P<recording>.*)_\d{4}_\d\d_\d\d-\d\d_\d\d_\d\d")  # After Kilted.
_COUNTER_LAST = re.compile(r"(?P<recording>.*)_(?P<number>\d+)")


class Part(NamedTuple):
    """What the name of a storage file says."""

    recording: str
    number: int
    has_time: bool  # Then only rosbag2 can have given the name.


class BagFiles(NamedTuple):
    paths: list[Path]  # In the order recorded.
    message_count: int = 0  # By the metadata, if there is any.


def is_storage(path: Path) -> bool:
    return path.name.endswith(_STORAGE_SUFFIXES) and not path.name.startswith("._") and path.is_file()


def stem(file: Path) -> str:
    return Path(file.name.removesuffix(".zstd")).stem


def parse_part(file: Path) -> Part:
    match = _COUNTER_FIRST.fullmatch(stem(file)) or _COUNTER_LAST.fullmatch(stem(file))
    if match is None:
        return Part(stem(file), 0, False)
    return Part(match["recording"], int(match["number"]), match.re is _COUNTER_FIRST)


def storage_files(folder: Path) -> list[Path]:
    """In the order of their numbers. Of a file that a kill caught while it was being compressed, the original."""
    files = sorted(filter(is_storage, folder.iterdir()), key=lambda file: (parse_part(file), file))
    return [file for file in files if not (file.suffix == ".zstd" and file.with_suffix("").exists())]


def bag_files(path: Path) -> BagFiles:
    """The files of a bag's folder, or the one storage file that `path` is."""
    present = storage_files(path) if path.is_dir() else [path] * is_storage(path)
    if not (path / METADATA).is_file() or not (path / METADATA).stat().st_size:  # rosbag2 writes it last.
        if not present:
            raise MohError(f"{path} is no bag: expected a folder with {METADATA} and .mcap or .db3 files")
        return BagFiles(present)
    try:
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        metadata = yaml.load((path / METADATA).read_bytes(), loader)["rosbag2_bagfile_information"]
        listed = [path / Path(name).name for name in metadata["relative_file_paths"]]
        version = int((metadata.get("custom_data") or {}).get("moh_format", FORMAT))
        count = int(metadata.get("message_count", 0))
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        raise MohError(f"{path / METADATA} is no rosbag2 metadata ({error}); without it, the bag reads") from None
    if version > FORMAT:
        raise MohError(f"{path} has format {version}, and this release reads up to {FORMAT}; upgrade moh_ros")
    if foreign := [file.name for file in listed if not file.name.endswith(_STORAGE_SUFFIXES)]:
        raise MohError(f"{path / foreign[0]} is none of {', '.join(_STORAGE_SUFFIXES)}; `ros2 bag convert` makes them")
    unlisted = {stem(file): file for file in present}  # By stem, since a file may have been unpacked since.
    if missing := [file.name for file in listed if stem(file) not in unlisted]:
        raise MohError(f"{path} lacks {', '.join(missing)}, which its {METADATA} lists")
    files = [unlisted.pop(name) for name in dict.fromkeys(map(stem, listed))]
    last = parse_part(files[-1]) if files else None
    for file in unlisted.values():  # Parts that were written after the metadata.
        part = parse_part(file)
        if last is None or (part.recording == last.recording and part.number > last.number):
            files.append(file)
    return BagFiles(files, count)
