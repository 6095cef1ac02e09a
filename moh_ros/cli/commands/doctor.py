"""`moh doctor`."""

import json
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from moh_ros.cli.options import Namespace, parse_namespace
from moh_ros.errors import MohError
from moh_ros.ros.arguments import ARGUMENTS

DISCOVERY = 5.0  # Seconds. A node that misses DDS's first announcements waits three for the next.
COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


def command(
    robot: Annotated[str, typer.Option(help=ARGUMENTS["robot"][1])] = "sim",
    model: Annotated[str, typer.Option(help=ARGUMENTS["model"][1])] = "demo",
    backend: Annotated[str, typer.Option(help=ARGUMENTS["backend"][1])] = "auto",
    precision: Annotated[str, typer.Option(help=ARGUMENTS["precision"][1])] = "bf16",
    namespace: Namespace = "",
    seconds: Annotated[float, typer.Option(min=1, max=600, help="How long to listen.")] = 4.0,
    picture: Annotated[
        Path | None, typer.Option(help="A new PNG for what the model sees. [default: doctor-TIME.png]")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Check a live robot against its file and a model, without moving it. Status 1 means that it is not ready."""
    from moh_ros.backends.names import check_names
    from moh_ros.policy.deployment import Deployment
    from moh_ros.ros.main import use_transport_profile

    picture = picture or Path(time.strftime("doctor-%Y%m%d-%H%M%S.png"))
    if picture.exists() or picture.suffix != ".png" or not picture.parent.is_dir():
        raise MohError(f"--picture {picture} should be a new .png file in a folder that exists")
    check_names(backend, precision)
    namespace = parse_namespace(namespace)
    deployment = Deployment(robot, model)

    import rclpy

    from moh_ros.ros.doctor import Doctor
    from moh_ros.ros.spin import Remote

    use_transport_profile()
    rclpy.init(args=[], signal_handler_options=rclpy.SignalHandlerOptions.NO)
    doctor, findings = Doctor(deployment, namespace=namespace), []
    typer.echo(f"Listening for {seconds:g} s", err=True)
    remote = Remote(doctor, patience=DISCOVERY)
    with suppress(MohError):  # What stays silent is among the findings.
        remote.until(doctor.hears_all)
    remote.spin(seconds)
    for finding in doctor.examine(backend, precision, picture):
        findings.append(finding)
        if not as_json:
            typer.echo(f"{typer.style(f'{finding.level:8}', COLOURS[finding.level])}{finding.subject}: {finding.text}")
            typer.echo(f"{'':8}fix: {finding.fix}\n" if finding.fix else "", nl=False)
    doctor.destroy_node()
    rclpy.shutdown()
    if as_json:
        print(json.dumps([asdict(finding) for finding in findings], indent=1))
    raise typer.Exit(any(finding.level == "error" for finding in findings))
