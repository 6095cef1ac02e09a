"""`moh label`."""

from pathlib import Path
from typing import Annotated

from typer import Argument


def command(
    bag: Annotated[Path, Argument(help="A bag's folder, or its .mcap or .db3 file.")],
    label: Annotated[str, Argument(help="success or failure.")],
) -> None:
    """Say whether a bag's task succeeded, or correct what was said. Reports and training take the latest label."""
    from moh_ros.data.labels import add_label

    add_label(bag.expanduser(), label := label.lower())
    print(f"{bag}: {label}")
