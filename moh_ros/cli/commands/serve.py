"""`moh serve`."""

from typing import Annotated

from typer import Option

from moh_ros.backends.names import check_names
from moh_ros.cli.options import MinHorizons, MinSteps, Model, Ratio, Rule, names, parse_consensus


def command(
    model: Model,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    host: Annotated[str, Option(help="0.0.0.0 lets in anybody who can reach this host.")] = "127.0.0.1",
    prompt: Annotated[str | None, Option(help="For clients that send none.")] = None,
    rule: Rule = None,
    ratio: Ratio = None,
    min_steps: MinSteps = None,
    min_horizons: MinHorizons = None,
    fixed_steps: Annotated[int, Option(help="Return this many steps, in place of consensus.")] = 0,
    whole_chunk: Annotated[bool, Option("--whole-chunk", help="Return every step, agreed or not.")] = False,
    masked: Annotated[str | None, Option(help="Cameras of the model that the clients lack.")] = None,
    backend: str = "auto",
    precision: Annotated[str, Option(help="bf16 or fp8, on a GPU.")] = "bf16",
    seed: Annotated[int | None, Option(min=0, help="Of a flow head's noise.")] = None,
) -> None:
    """Serve a model to openpi's clients: LIBERO, DROID, ALOHA, RoboTwin or your own."""
    import asyncio
    import signal

    from moh_ros.policy.manifest import read_manifest
    from moh_ros.serve.server import Server, bind_socket
    from moh_ros.serve.service import PolicyService

    check_names(backend, precision)
    manifest = read_manifest(model)
    if min_steps is None:
        min_steps = min(manifest.consensus.min_steps, manifest.model.chunk_steps)
    consensus = manifest.consensus_with(parse_consensus(rule, ratio, min_steps, min_horizons, fixed_steps))

    with bind_socket(host, port) as listener:
        from moh_ros.policy.policy import load_policy

        policy = load_policy(model, backend, precision=precision, masked=names(masked) or (), seed=seed)
        server = Server(PolicyService(policy, consensus, whole_chunk, prompt))

        async def run_until_signalled() -> None:
            stop = asyncio.Event()
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
            await server.run(listener, stop)

        asyncio.run(run_until_signalled())
