"""Downloads, by the real clients, from a local server that stands in for the Hub and for Google's bucket."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from moh_ros import MohError
from moh_ros.importers import download
from moh_ros.importers.weight_map import VISION
from moh_ros.policy.bundle import load_bundle
from moh_ros.policy.manifest import read_manifest

COMMIT = "a" * 40


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Serves `files`, both by their names and as the repository lab/models."""
    state = SimpleNamespace(files={}, fetched=[], missing_bytes=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path, files = self.path.partition("?")[0], state.files
            if path.startswith("/api/models/lab/models/tree/"):
                tree = [{"type": "file", "path": name, "size": len(files[name]), "oid": COMMIT} for name in files]
                body = json.dumps(tree).encode()
            elif path.startswith("/api/models/lab/models"):
                info = {"id": "lab/models", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
                body = json.dumps(info).encode()
            elif (name := path.removeprefix(f"/lab/models/resolve/{COMMIT}")[1:]) in files:
                body = files[name]
                state.fetched += [name] * (self.command == "GET")
            else:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(body) + state.missing_bytes))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", COMMIT)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f"http://127.0.0.1:{http.server_port}"
        monkeypatch.setattr(download, "TOKENIZER_URL", f"{state.url}/tokenizer")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield state
        http.shutdown()


@pytest.fixture
def hub(server, monkeypatch, tmp_path):
    from huggingface_hub import constants

    settings = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    return server


def test_the_tokenizer_is_fetched_once(checkpoint, server, tokenizer, tmp_path):
    server.files["tokenizer"] = tokenizer.read_bytes()
    made = checkpoint()
    for bundle in (made.bundle, tmp_path / "second"):
        made.load(bundle, tokenizer=None)
        assert (bundle / "tokenizer.model").read_bytes() == tokenizer.read_bytes()
    assert server.fetched == ["tokenizer"]


def test_a_failed_fetch_is_not_kept(server, tokenizer, tmp_path):
    for files, server.missing_bytes in [
        ({}, 0),
        ({"tokenizer": b"<html>"}, 0),
        ({"tokenizer": tokenizer.read_bytes()}, 9),
    ]:
        server.files = files
        with pytest.raises(MohError, match=r"(?s)cannot fetch .* name a copy with --tokenizer"):
            download.fetch_tokenizer()
        assert not list((tmp_path / "cache" / "moh_ros").iterdir())


def test_one_folder_of_a_repository(checkpoint, hub):
    (made := checkpoint(file="model.pt")).save()
    wanted = {"b/model.pt": made.weights.read_bytes(), "b/assets/x/y/norm_stats.json": made.stats_file.read_bytes()}
    hub.files = wanted | {"a/model.pt": b"other", "b/optimizer.pt": b"large"}
    for made.folder, fault in (("lab/models", "valid: lab/models/b, lab/models/a"), ("lab/slip", "did not give it")):
        with pytest.raises(MohError, match=fault):
            made.load()
    made.folder = "hf://lab/models/b@main"
    made.load()
    assert sorted(hub.fetched) == sorted(wanted) and read_manifest(made.bundle).state.dims == 7


def libero_statistics(subtracted):
    """Of LIBERO's kind: the hand points down, so state 3 stays near π, and a command is a small step."""
    mean, std = np.array([0, 0, 0.8, 3, 0, 0, 0.03, -0.03]), np.array([0.1, 0.2, 0.4, 0.3, 0.9, 0.3, 0.01, 0.01])
    step, moved = np.array([0.3, 0.4, 0.4, 0.04, 0.06, 0.08, 1]), subtracted * np.array([1] * 6 + [0])
    parts = {"state": (mean, std), "actions": (-moved * mean[:7], np.hypot(step, moved * std[:7]))}
    rows = {key: {"mean": m, "std": s, "q01": m - 2.3 * s, "q99": m + 2.3 * s} for key, (m, s) in parts.items()}
    return json.dumps({"norm_stats": rows}, default=list).encode()


@pytest.mark.parametrize(
    ("kind", "preset"), [("pi05", "pi05_moh_libero"), ("pi0", "pi0_moh_libero"), ("pireg", "pi0_moh_libero")]
)
def test_the_authors_repository_has_one_file_of_statistics_that_fits_only_some_models(
    checkpoint, hub, tmp_path, kind, preset
):
    (made := checkpoint(kind, file="model.pt")).save()
    weights, relative = f"{kind}_moh_libero_3to30stride3/model.pt", kind != "pi05"
    made.folder = f"lab/models/{kind}_moh_libero_3to30stride3"
    hub.files = {"README.md": b"", "other/model.pt": b"other", weights: made.weights.read_bytes()}
    hub.files["norm_stats.json"] = libero_statistics(not relative)
    with pytest.raises(MohError, match=r"the state subtracted from the actions \(action 3 .* --stats"):
        made.load(preset=preset)
    assert hub.fetched == ["norm_stats.json"]
    (right := tmp_path / "right.json").write_bytes(libero_statistics(relative))
    made.load(tmp_path / "named", preset=preset, stats=right)
    shutil.rmtree(tmp_path / "hub")
    hub.files["norm_stats.json"] = right.read_bytes()
    made.load(preset=preset)
    manifest = read_manifest(made.bundle)
    assert manifest == read_manifest(tmp_path / "named") and "other/model.pt" not in hub.fetched
    assert manifest.actions.centre[0][3] == pytest.approx(-3 * relative, abs=1e-5) == -len(manifest.delta_dims) / 2


@pytest.fixture
def base(checkpoint, hub):
    """A repository laid out as lerobot/pi05_base is: openpi's weights, LeRobot's default settings, no statistics."""
    (made := checkpoint(gate=False)).save()
    slots = [f"observation.images.{name}_0_rgb" for name in ("base", "left_wrist", "right_wrist")]
    inputs = {key: {"type": "VISUAL", "shape": [3, 224, 224]} for key in slots}
    config = {"type": "pi05", "input_features": inputs | {"observation.state": {"type": "STATE", "shape": [32]}}}
    config |= {"output_features": {"action": {"type": "ACTION", "shape": [32]}}, "chunk_size": 50, "dtype": "float32"}
    norms = {"features": {}, "norm_map": {"VISUAL": "IDENTITY", "STATE": "QUANTILES", "ACTION": "QUANTILES"}}
    before = {"normalizer_processor": norms, "pi05_prepare_state_tokenizer_processor_step": {}}
    before["tokenizer_processor"] = {"max_length": 200, "tokenizer_name": "google/paligemma-3b-pt-224"}
    hub.files = {"model.safetensors": made.weights.read_bytes(), "config.json": json.dumps(config).encode()}
    for stage, steps in (("pre", before), ("post", {"unnormalizer_processor": norms})):
        listed = [{"registry_name": name, "config": settings} for name, settings in steps.items()]
        hub.files[f"policy_{stage}processor.json"] = json.dumps({"steps": listed}).encode()
    made.folder = "lab/models"
    return made


@pytest.mark.parametrize("options", [{"cameras": None}, {"preset": "base"}])
def test_lerobots_base_model_keeps_openpis_pictures_and_prompt(base, options):
    base.load(**options)
    bundle = load_bundle(base.bundle)
    manifest, bias = bundle.manifest, base.tensors[f"{VISION}.embeddings.patch_embedding.bias"]
    assert (manifest.resize, manifest.prompt.state_entries, manifest.model.rope) == ("antialiased", 0, "exact")
    assert len(manifest.cameras) == 3 and torch.equal(bundle.model.backbone.vision.patches.bias, bias)


def test_such_a_folder_takes_a_preset_and_statistics(base, tmp_path):
    (stats := tmp_path / "libero.json").write_bytes(libero_statistics(False))
    base.load(preset="pi05_libero", stats=stats)
    manifest = read_manifest(base.bundle)
    assert (manifest.model.horizons, manifest.prompt.with_state, manifest.state.dims) == ((10,), False, 8)
    stats.write_text(json.dumps({"observation.state": base.stats["state"], "action": base.stats["actions"]}))
    arm = {"rate": 30, "action_space": "joint_position", "joints": tuple("abcdefg")}
    base.load(tmp_path / "arm", cameras=("wrist", "front"), stats=stats, **arm)
    assert read_manifest(tmp_path / "arm").cameras == ("front", "wrist")


def test_what_can_fail_early_fails_before_the_weights_are_fetched(base, hub, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    for options, fault in [
        ({"preset": "pi05_libero"}, "name one with --stats"),
        ({"preset": "pi0_libero"}, "not for pi05"),
        ({"stats": base.stats_file, "rate": 30, "action_space": "joint_position", "joints": ("a",)}, "have 7 and 7"),
        ({"tokenizer": None}, "cannot fetch"),
        ({"bundle": tmp_path / "file" / "bundle"}, "no folder that can be written"),
    ]:
        with pytest.raises(MohError, match=fault):
            base.load(**options)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=len(hub.files["model.safetensors"])))
    with pytest.raises(MohError, match="GB on the disk"):
        base.load()
    shutil.rmtree(tmp_path / "hub")
    hub.files["config.json"] = b'{"type": "smolvla"}'
    with pytest.raises(MohError, match="SmolVLA"):
        base.load()
    assert "model.safetensors" not in hub.fetched


def test_a_fetched_checkpoint_imports_again_offline(base, tmp_path, monkeypatch):
    base.load()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    base.load(tmp_path / "again")
    assert read_manifest(tmp_path / "again") == read_manifest(base.bundle)


@pytest.mark.parametrize("source", ["lab/models", "./other/models", "/nowhere/models", "models", ""])
def test_a_slip_in_a_path_asks_no_hub(hub, tmp_path, source):
    (tmp_path / "lab").mkdir()
    with pytest.raises(MohError, match="does not exist"):
        download.locate(source, tmp_path, print)
