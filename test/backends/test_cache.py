import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import moh_ros
from moh_ros import MohError
from moh_ros.backends import cache as cache_module
from moh_ros.backends.cache import ArtifactCache
from moh_ros.model.config import preset
from moh_ros.model.model import random_model

DATA = np.random.default_rng(0).bytes(3_000_001)


@pytest.fixture
def model():
    return random_model(preset("small", vocabulary=20_000))


def write(folder):
    (folder / "data").write_bytes(DATA)


def test_a_failed_build_leaves_nothing(model, tmp_path):
    def fail(folder):
        write(folder)
        raise RuntimeError

    cache = ArtifactCache(tmp_path, model)
    with pytest.raises(RuntimeError):
        cache.get("kind", 1, fail)
    assert list((tmp_path / "cache").iterdir()) == []
    assert cache.get("kind", 1, write) == cache.get("kind", 1, fail)


def test_an_entry_follows_every_weight_and_the_code(model, tmp_path, monkeypatch):
    ArtifactCache(tmp_path, model).get("kind", 1, write)
    with monkeypatch.context() as patch:
        patch.setattr(cache_module, "CODE_DIGEST", "another release")
        assert ArtifactCache(tmp_path, model).find("kind", 1) is None
    assert ArtifactCache(tmp_path, model).find("kind", 1)
    model.embedding.weight[15_000, 3] += 1
    assert ArtifactCache(tmp_path, model).find("kind", 1) is None


def test_the_codes_digest_changes_with_the_model_but_not_with_its_place(tmp_path):
    def digest():
        script = "from moh_ros.backends.cache import CODE_DIGEST; print(CODE_DIGEST)"
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip()

    package = shutil.copytree(Path(moh_ros.__file__).parent, tmp_path / "moh_ros")
    assert digest() == cache_module.CODE_DIGEST
    source = package / "model/attention.py"
    source.write_text(source.read_text().replace("10000.0", "10001.0"))
    assert digest() != cache_module.CODE_DIGEST


def test_nothing_is_kept_of_weights_that_changed_under_a_build(model, tmp_path):
    with pytest.raises(MohError, match="changed while they were in use"):
        ArtifactCache(tmp_path, model).get("kind", 1, lambda folder: model.embedding.weight.mul_(2))
    assert list((tmp_path / "cache").iterdir()) == []


@pytest.mark.parametrize("file", ["data", "checksums.json"])
@pytest.mark.parametrize(
    "damage", [lambda data: data[:-1], lambda data: b"", lambda data: data[:9] + bytes(9) + data[18:], None]
)
def test_a_damaged_entry_is_made_again(model, tmp_path, file, damage):
    cache = ArtifactCache(tmp_path, model)
    path = cache.get("kind", 1, write) / file
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    assert cache.find("kind", 1) is None
    assert (cache.get("kind", 1, write) / "data").read_bytes() == DATA
