import asyncio
import threading
import warnings
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest

from moh_ros import load_policy
from moh_ros.model.config import DEFAULT_HORIZONS, ConvStemConfig, StackConfig, preset
from moh_ros.model.model import random_model
from moh_ros.policy.bundle import save_bundle
from moh_ros.policy.consensus import Consensus
from moh_ros.policy.manifest import Manifest, Scaling, TaskPrompt
from moh_ros.serve.server import Server, bind_socket
from moh_ros.serve.service import PolicyService


@pytest.fixture
def bundle(tmp_path):
    def make(cameras=("scene", "wrist"), dims=(8, 7), fields=None, **options):
        stack = StackConfig(width=16, depth=1, mlp_width=16)
        vision = ConvStemConfig(image_size=16, channels=(8,), cameras=len(cameras))
        options.setdefault("horizons", DEFAULT_HORIZONS)
        config = preset("small", vision=vision, backbone=stack, expert=stack, heads=2, head_dim=8, **options)
        scalings = {name: Scaling.identity(size) for name, size in zip(("state", "actions"), dims, strict=True)}
        prompt = TaskPrompt(instructions=("pour the milk", "stir"))
        manifest = Manifest(model=config, cameras=cameras, prompt=prompt, **scalings, **fields or {})
        save_bundle(tmp_path, manifest, random_model(config).state_dict().items())
        return tmp_path

    return make


@pytest.fixture
def connect():
    """Connects the real openpi client."""
    module = pytest.importorskip("openpi_client.websocket_client_policy", reason="pip install --no-deps openpi-client")
    with ExitStack() as stack:

        def connect(port):
            with warnings.catch_warnings():  # It uses websockets in a way that newer releases advise against.
                warnings.simplefilter("ignore", DeprecationWarning)
                client = module.WebsocketClientPolicy("127.0.0.1", port)
            stack.callback(client._ws.close)
            return client

        yield connect


@pytest.fixture
def serve(connect, monkeypatch):
    """Serves a bundle from a thread. `policy` is a second copy, to compare with."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ExitStack() as stack:

        def start(folder, consensus=None, **options):
            server = Server(PolicyService(load_policy(folder, "torch"), Consensus(**consensus or {}), **options))
            listener = stack.enter_context(bind_socket("127.0.0.1", 0))
            listener.listen()
            loop, stop, port = asyncio.new_event_loop(), asyncio.Event(), listener.getsockname()[1]
            thread = threading.Thread(target=loop.run_until_complete, args=(server.run(listener, stop),), daemon=True)
            thread.start()
            stack.callback(loop.close)
            stack.callback(thread.join, 30)
            stack.callback(loop.call_soon_threadsafe, stop.set)
            return SimpleNamespace(port=port, client=connect(port), policy=load_policy(folder, "torch"))

        yield start


@pytest.fixture
def frames():
    return list(np.random.default_rng(0).integers(0, 256, (4, 24, 32, 3), np.uint8))


@pytest.fixture
def libero(frames):
    return {
        "observation/image": frames[0],
        "observation/wrist_image": frames[1],
        "observation/state": np.linspace(-1, 1, 8),
        "prompt": "pour the milk",
    }
