import io
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from sentencepiece import SentencePieceTrainer

from moh_ros.importers import download
from moh_ros.importers.convert import ImportOptions, import_checkpoint
from moh_ros.importers.weight_map import WeightMap
from moh_ros.model.config import SigLipConfig, StackConfig, preset

TINY = {
    "vision": SigLipConfig(width=16, depth=1, mlp_width=24, image_size=28),
    "backbone": StackConfig(width=24, depth=2, mlp_width=40),
    "expert": StackConfig(width=16, depth=2, mlp_width=20),
    "heads": 2,
    "head_dim": 8,
    "vocabulary": 64,
}


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch, tmp_path):
    """A test that wants a download names a server of its own."""
    monkeypatch.setattr(download, "TOKENIZER_URL", (tmp_path / "no_tokenizer").as_uri())


@pytest.fixture(scope="session")
def tokenizer(tmp_path_factory):
    """One piece a character, so that tokens decode to exactly the prompt."""
    text, model = "abcdefghijklmnopqrstuvwxyz TSA 0123456789 _-,:;", io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter([text]),
        model_writer=model,
        model_type="char",
        user_defined_symbols=["\n"],
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    (path := tmp_path_factory.mktemp("tokenizer") / "tokenizer.model").write_bytes(model.getvalue())
    return path


@pytest.fixture
def checkpoint(tmp_path, tokenizer):
    """Makes a tiny random checkpoint. Change its `tensors` or `stats` before `save` or `load`."""

    def make(kind="pi05", gate=True, dims=(7, 7), file="model.safetensors", **sizes):
        config, random = preset(kind, gate=gate, **TINY | sizes), np.random.default_rng(0)
        made = SimpleNamespace(config=config, folder=tmp_path / "checkpoint", bundle=tmp_path / "bundle")
        made.weights, made.stats_file = made.folder / file, made.folder / "assets" / "lab" / "norm_stats.json"
        made.tensors = {
            name: torch.from_numpy(random.normal(0, 0.3, shape)).bfloat16()
            for name, shape in WeightMap(config).shapes.items()
        }
        rows = {"mean": 0.5, "std": 2.0, "q01": -1.0, "q99": 3.0}
        made.stats = {
            name: {key: [value] * count for key, value in rows.items()}
            for name, count in zip(("state", "actions"), dims, strict=True)
        }

        def save():
            made.stats_file.parent.mkdir(parents=True, exist_ok=True)
            made.stats_file.write_text(json.dumps({"norm_stats": made.stats}, indent=2))
            (torch.save if file.endswith(".pt") else save_file)(made.tensors, made.weights)

        def load(bundle=made.bundle, **options):
            if not made.weights.exists():
                save()
            usual = {"tokenizer": tokenizer} | ({} if "preset" in options else {"cameras": ("scene", "wrist")})
            return "\n".join(import_checkpoint(made.folder, bundle, ImportOptions(**usual | options)))

        made.save, made.load = save, load
        return made

    return make
