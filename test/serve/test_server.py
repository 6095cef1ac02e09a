import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import msgpack
import numpy as np
import pytest
from typer.testing import CliRunner
from websockets import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect as open_socket

from moh_ros import MohError
from moh_ros.cli.main import build_app
from moh_ros.serve import server


def test_metadata_timing_and_health(serve, bundle, libero):
    served = serve(bundle())
    metadata = served.client.get_server_metadata()
    assert (metadata["cameras"], metadata["horizons"][-1], metadata["action_dims"]) == (["scene", "wrist"], 30, 7)
    first, second = (served.client.infer(libero)["server_timing"] for _ in range(2))
    assert list(first) == ["infer_ms"] and second["prev_total_ms"] >= first["infer_ms"] > 0
    with urlopen(f"http://127.0.0.1:{served.port}/healthz") as response:
        assert response.read() == b"OK\n"


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_wrong_request_gets_its_cause_and_the_next_one_an_answer(serve, bundle, libero):
    client = serve(bundle()).client
    for change, fault in [
        ({"observation/state": np.zeros(7)}, r"shape \(8,\)"),
        ({"observation/state": np.full(8, np.nan)}, "not finite"),
        ({"observation/state": np.full(8, 1e300)}, "actions are not finite"),
        ({"observation/state": [1, [2]]}, "array of numbers"),
        ({"observation/state": None}, "holds no state; valid keys: observation/image"),
        ({"observation/image": None}, "has no 'observation/image'"),
        ({"observation/image": np.zeros((9, 9), np.uint8)}, "uint8 RGB"),
        ({"observation/image": np.full((9, 9, 3), 200.0)}, "from 0 to 1"),
        ({"prompt": "dance"}, "valid: 'pour the milk', 'stir'"),
        ({"prompt": None}, "--prompt"),
        ({"prompt": 7}, "must be a text"),
        ({"prompt": b"\xff"}, "not UTF-8"),
        ({"consensus": {"ratio": -1}}, "ratio: .* greater than 0"),
        ({"consensus": {"rate": 1}}, "valid: rule, ratio"),
        ({"consensus": {"fixed_steps": 31}}, "has 30 steps"),
        ({"whole_chunk": "no"}, "true or false"),
        ({"noise": np.zeros(3)}, r"shape \(30, 16\)"),
    ]:
        with pytest.raises(RuntimeError, match=fault):
            client.infer({key: value for key, value in (libero | change).items() if value is not None})
    assert len(client.infer(libero)["actions"]) >= 5


def test_malformed_and_oversized_messages_end_no_other_run(serve, bundle, libero, monkeypatch):
    def array(dtype, shape, data=bytes(8)):
        return msgpack.packb({"state": {b"__ndarray__": True, b"dtype": dtype, b"shape": shape, b"data": data}})

    monkeypatch.setattr(server, "MAX_MESSAGE_BYTES", 1 << 20)
    served = serve(bundle())
    broken = [b"", b"\xc1", array("<f8", [1])[:-3], b"\x91" * 5000, b"\xdd\xff\xff\xff\xff", b"\x81\x90\x01"]
    broken += [array("|O", [1]), array("<f8", [1 << 40]), array("<f3", [1]), array("<f8", "x"), array(8, [1])]
    broken += [msgpack.packb([[[]] * 1000] * 100), msgpack.packb({"state": {b"__ndarray__": True}})]
    with open_socket(f"ws://127.0.0.1:{served.port}") as socket:
        socket.recv()
        for message, fault in [("{}", "binary"), (b"\x90", "a map"), *((each, "malformed") for each in broken)]:
            socket.send(message)
            assert fault in socket.recv(), message
        with pytest.raises(ConnectionClosed):
            socket.send(bytes(2 << 20))
            socket.recv()
    assert len(served.client.infer(libero)["actions"]) >= 5


def test_a_failure_in_the_model_ends_no_run(serve, bundle, libero, monkeypatch):
    served = serve(bundle())
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="failed with ZeroDivisionError"):
        patch.setattr(type(served.policy), "predict", lambda *_: 1 / 0)
        served.client.infer(libero)
    assert len(served.client.infer(libero)["actions"]) >= 5


def test_clients_at_once_each_get_their_own_answers(serve, bundle, connect, libero):
    served = serve(bundle(), whole_chunk=True)
    requests = [libero | {"observation/state": np.full(8, value / 4)} for value in range(4)]
    alone = [served.client.infer(request)["actions"] for request in requests]

    def run(request):
        client = connect(served.port)
        return [client.infer(request)["actions"] for _ in range(5)]

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(run, requests)), [[actions] * 5 for actions in alone])
    assert not np.allclose(alone[0], alone[1])


def test_web_pages_and_a_crowd_are_turned_away(serve, bundle, monkeypatch):
    address = f"ws://127.0.0.1:{serve(bundle()).port}"
    with pytest.raises(InvalidStatus, match="403"):
        open_socket(address, origin="https://page.example")
    monkeypatch.setattr(server, "MAX_CLIENTS", 1)
    with pytest.raises(InvalidStatus, match="503"):
        open_socket(address)


def test_the_command_serves_on_loopback_until_it_is_stopped(bundle, connect, libero):
    folder = str(bundle())
    command = [sys.executable, "-m", "moh_ros", "serve", folder, "--port", "0", "--backend", "torch", "--ratio", "99"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Serving"))
            port = int(re.fullmatch(r"Serving on ws://127\.0\.0\.1:(\d+)\n", line)[1])
            assert connect(port).infer(libero)["actions"].shape == (15, 7)
            for flags, fault in [("", "in use"), ("--min-steps 31", "30 steps"), ("--ratio 0", "greater than 0")]:
                error = CliRunner().invoke(build_app(), f"serve {folder} --port {port} {flags}").exception
                assert isinstance(error, MohError) and fault in str(error)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0 and "Traceback" not in process.stderr.read()
        finally:
            process.kill()
