"""`moh init`."""

from pathlib import Path
from typing import Annotated

import typer

from moh_ros.errors import MohError


def command(
    out: Annotated[Path, typer.Option(help="The new robot file.")],
    namespace: Annotated[str, typer.Option(help="That of the arm, where there are several.")] = "",
    seconds: Annotated[float, typer.Option(min=1, max=600, help="How long to listen.")] = 5.0,
) -> None:
    """Draft a robot file from the live graph: joints, limits, controllers and cameras. Nothing moves."""
    if out.exists() or not out.parent.is_dir():
        raise MohError(f"--out {out} should be a new file in a folder that exists")

    import rclpy

    from moh_ros.control.draft import draft_robot
    from moh_ros.ros.main import use_transport_profile
    from moh_ros.ros.spin import Remote
    from moh_ros.ros.survey import survey

    use_transport_profile()
    rclpy.init(args=[], signal_handler_options=rclpy.SignalHandlerOptions.NO)
    node = rclpy.create_node("moh_init")
    typer.echo(f"Listening for {seconds:g} s", err=True)
    try:
        text = draft_robot(survey(Remote(node, patience=10), namespace, seconds), out.stem)
    finally:
        node.destroy_node()
        rclpy.shutdown()
    with out.open("x", encoding="utf-8") as file:
        file.write(text)
    typer.echo(f"Wrote {out}. Go through it, and then run: moh doctor --robot {out} --model MODEL")
