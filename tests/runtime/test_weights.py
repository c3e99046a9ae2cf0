from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from safetensors.numpy import save_file

from geoloc import GeolocError
from geoloc.cli.main import geoloc
from geoloc.runtime.embedder import Embedder
from geoloc.runtime.sessions import open_session
from geoloc.runtime.weights import PRETRAINED_DIRECTORY, PRETRAINED_ENCODER, read_weights


def test_digest_depends_on_tensors_but_not_header(tmp_path):
    pretrained = read_weights(PRETRAINED_ENCODER, "encoder")
    pretrained.write(tmp_path / "Größe 地图.safetensors", decision={"bias": 1.5})
    reloaded = read_weights(tmp_path / "Größe 地图.safetensors", "encoder")
    assert (reloaded.header["decision"], reloaded.digest, reloaded.graph_names) == (
        {"bias": 1.5},
        pretrained.digest,
        ["encoder"],
    )
    reloaded.tensors["head.bias"] = reloaded.tensors["head.bias"] + 1
    assert reloaded.digest != pretrained.digest


def test_foreign_newer_damaged_and_missing_weights_are_rejected(tmp_path):
    pretrained = read_weights(PRETRAINED_ENCODER, "encoder")
    save_file({"a": np.zeros(1)}, tmp_path / "foreign")
    save_file({"a": np.zeros(1)}, tmp_path / "headless", {"geoloc": '{"kind": "encoder"}'})
    (tmp_path / "cut").write_bytes(PRETRAINED_ENCODER.read_bytes()[:100_000])
    pretrained.write(tmp_path / "newer", format_version=99)
    replace(pretrained, graphs=pretrained.graphs | {"encoder/int8": np.zeros(9, np.uint8)}).write(tmp_path / "damaged")
    causes = {"foreign": "no geoloc encoder", "headless": "no geoloc encoder", "cut": "safetensors"}
    for name, cause in (
        causes | {"newer": "newer than", "damaged": "is the file", "missing": "cannot be read"}
    ).items():
        with pytest.raises(GeolocError, match=cause):
            _ = Embedder(tmp_path / name, "cpu").dimensions


@pytest.mark.parametrize("part", ["setting", "tensor", "graph"])
def test_read_weights_rejects_file_damaged_at_same_size(tmp_path, part):
    weights, path = read_weights(PRETRAINED_ENCODER, "encoder"), tmp_path / "encoder.safetensors"
    weights.write(path, decision={"bias": 12345.5})
    target = {
        "setting": b"12345.5",
        "tensor": weights.tensors["head.bias"].tobytes(),
        "graph": weights.graphs["encoder/ranges"].tobytes(),
    }[part]
    content = bytearray(path.read_bytes())
    content[content.index(target) + 1] ^= 1
    path.write_bytes(content)
    with pytest.raises(GeolocError, match=r"encoder\.safetensors is damaged"):
        read_weights(path, "encoder")


def test_pretrained_weights_stay_under_25_mb():
    assert 1e6 < sum(path.stat().st_size for path in PRETRAINED_DIRECTORY.parents[1].rglob("*.safetensors")) < 25e6


def test_export_writes_standalone_models_and_keeps_foreign_files(tmp_path, landscape):
    command = ["export", "--out", str(tmp_path)]
    assert [CliRunner().invoke(geoloc, command).exit_code for _ in range(2)] == [0, 0]
    image, mask = landscape.read(landscape.grid(64, 48, 0.5))
    inputs = {"images": image.transpose(2, 0, 1)[None], "images_mask": mask[None, None]}
    [exported] = open_session((tmp_path / "encoder.onnx").read_bytes()).run(["embeddings"], inputs)
    assert (exported.transpose(0, 2, 3, 1) * Embedder(PRETRAINED_ENCODER)(image[None], mask[None])).sum(
        -1
    ).mean() > 0.98
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "coarse.onnx",
        "encoder.onnx",
        "features.onnx",
        "fine.onnx",
    ]

    (tmp_path / "encoder.onnx").write_text("mine")
    assert "--overwrite" in CliRunner().invoke(geoloc, command).output
    assert (tmp_path / "encoder.onnx").read_text() == "mine"
