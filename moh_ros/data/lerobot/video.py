"""An episode's part of a video file."""

import math
from collections.abc import Generator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from moh_ros.errors import MohError


class Clip(NamedTuple):
    """Seconds in `file`. What lies at or after `end` belongs to another episode."""

    file: Path
    start: float = 0.0
    end: float = math.inf


def read_frames(clip: Clip, times: np.ndarray, fps: float) -> Generator[np.ndarray, None, None]:
    """The (H, W, 3) RGB frame at each of `times`, which are seconds after the clip's start and 1/`fps` apart."""
    if clip.start + times[-1] > clip.end - 0.5 / fps:
        count = round((clip.end - clip.start) * fps)
        raise MohError(f"it has {len(times)} rows, but only {count} frames of its own in {clip.file}")
    try:
        with clip.file.open("rb") as source, av.open(source, "r") as container:
            stream = container.streams.video[0]
            stream.codec_context.thread_count = 1  # Episodes are decoded side by side.
            reach = 0.501 / max(fps, float(stream.average_rate or 0))  # Only the nearest frame is this near.
            container.seek(max(0, int((clip.start + times[0]) / (stream.time_base or 1))), stream=stream)
            frames = container.decode(stream)
            for time in clip.start + times:
                frame = next((frame for frame in frames if frame.time > time - reach), None)
                if frame is None or frame.time > time + reach:
                    raise MohError(f"a gap at {time - clip.start:.2f} s: {clip.file} has no frame there")
                yield frame.to_ndarray(format="rgb24")
    except (av.FFmpegError, IndexError) as error:
        raise MohError(f"{clip.file} is damaged: {error}") from None


def count_frames(file: Path) -> int:
    """By the file's header; 0 if it is damaged."""
    try:
        with file.open("rb") as source, av.open(source, "r") as container:
            return container.streams.video[0].frames
    except (av.FFmpegError, IndexError, OSError):
        return 0
