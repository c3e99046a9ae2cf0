import sys

import numpy as np
import pytest
import torch

from geoloc.errors import GeolocError
from geoloc.models.encoder import Encoder
from geoloc.models.second_encoder import SecondEncoder
from geoloc.runtime.embedder import Embedder
from geoloc.training.encoder.freezing import freeze_stages

PLUGIN = """
from torch import nn

class Net(nn.Module):
    def __init__(self, pretrained):
        super().__init__()
        self.near, self.wide = nn.Conv2d(3, 8, 8, 8), nn.Conv2d(8, 8, 2, 2)

    def forward(self, pixels):
        return self.near(pixels), self.wide(self.near(pixels))

class Coarse(Net):
    def forward(self, pixels):
        return super().forward(pixels)[::-1]
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    (tmp_path / "my_backbone.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("my_backbone", None)


def test_transformer_graph_accepts_any_image_size(tmp_path):
    Encoder("test_vit", 16).save(path := tmp_path / "encoder.safetensors")
    encoder, embedder = Encoder.load(path), Embedder(path)
    for shape in ((1, 32, 64), (2, 272, 144)):
        images, masks = np.random.default_rng(0).integers(0, 255, (*shape, 3), np.uint8), np.ones(shape, bool)
        with torch.no_grad():
            expected = encoder(torch.tensor(images).permute(0, 3, 1, 2), torch.tensor(masks)[:, None])
        assert embedder(images, masks) == pytest.approx(expected.permute(0, 2, 3, 1).numpy(), abs=1e-3)


def test_short_transformer_keeps_its_embeddings_in_int8(tmp_path):
    Encoder("test_vit", 16, block_count=2).save(path := tmp_path / "encoder.safetensors")
    encoder, embedder = Encoder.load(path), Embedder(path)
    assert len(encoder.trunk.model.blocks) == 2
    assert b"DynamicQuantizeMatMul" in embedder.weights.graphs["encoder/int8"].tobytes()
    images, masks = np.random.default_rng(0).integers(0, 255, (1, 64, 64, 3), np.uint8), np.ones((1, 64, 64), bool)
    with torch.no_grad():
        expected = encoder(torch.tensor(images).permute(0, 3, 1, 2), torch.tensor(masks)[:, None])
    assert (embedder(images, masks) * expected.permute(0, 2, 3, 1).numpy()).sum(axis=3).min() > 0.99


def test_second_encoder_graph_uses_colour_and_ignores_masked_pixels(tmp_path):
    torch.manual_seed(0)
    SecondEncoder("test_vit", block_count=2).save(path := tmp_path / "second-encoder.safetensors")
    image, masks = np.random.default_rng(0).integers(0, 128, (64, 64, 3), np.uint8), np.ones((3, 64, 64), bool)
    masks[:, :16] = False
    images = np.stack([image, np.where(masks[0, ..., None], image, 255), image + np.uint8([127, 0, 0])])
    original, masked, tinted = Embedder(path)(images, masks)
    assert (original * masked).sum(axis=2).min() > 0.999
    assert (original * tinted).sum(axis=2).mean() < 0.9


def test_second_encoder_rejects_a_cnn():
    with pytest.raises(GeolocError, match="needs a vision transformer"):
        SecondEncoder("resnet18")


def test_transformer_rejects_more_blocks_than_it_has():
    with pytest.raises(GeolocError, match="block_count is 99"):
        Encoder("test_vit", 16, block_count=99)


def test_weights_file_runs_custom_backbone_without_importing_it(plugin, tmp_path):
    Encoder("my_backbone:Net", 16).save(path := tmp_path / "encoder.safetensors")
    assert Encoder.load(path).dimensions == 16
    del sys.modules["my_backbone"]
    assert Embedder(path)(np.zeros((1, 32, 64, 3), np.uint8), np.ones((1, 32, 64), bool)).shape == (1, 4, 8, 16)
    with pytest.raises(GeolocError, match=r"imports=\[my_backbone\]"):
        Encoder.load(path)
    assert "my_backbone" not in sys.modules


@pytest.mark.parametrize(
    ("name", "message"),
    [("my_backbone:Coarse", "two maps"), ("my_backbone:Nett", "cannot be imported"), ("math:sqrt", "not a backbone")],
)
def test_encoder_rejects_invalid_backbone(plugin, name, message):
    with pytest.raises(GeolocError, match=message):
        Encoder(name, 16)


@pytest.mark.parametrize(("backbone", "first"), [("resnet18", "layer2.0"), ("test_vit", "model.blocks.1")])
def test_frozen_stages_keep_parameters_and_statistics(backbone, first):
    trunk = Encoder(backbone, 16).trunk
    freeze_stages(trunk, 2)
    before = {name: tensor.clone() for name, tensor in trunk.state_dict().items()}
    sum(stage.square().mean() for stage in trunk(torch.randn(2, 3, 32, 32))).backward()
    torch.optim.SGD(trunk.parameters(), 1).step()
    changed = [name for name, tensor in trunk.state_dict().items() if not torch.equal(tensor, before[name])]
    assert changed[0].startswith(first)
