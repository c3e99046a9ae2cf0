"""Tests of the torch networks, and of the ONNX graphs that replace them at inference."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from geoloc import GeolocError
from geoloc.matching.correlation import CHANNEL_COUNT
from geoloc.models.encoder import Encoder
from geoloc.models.graphs import Graph
from geoloc.models.loftr_aerial import LoftrAerial
from geoloc.models.weights import export_weights
from geoloc.runtime.embedder import Embedder
from geoloc.runtime.network import Network
from geoloc.runtime.torch_inference import select_torch_device, to_batch
from geoloc.runtime.weights import PRETRAINED_ENCODER, PRETRAINED_MATCHER, read_weights


@pytest.fixture(scope="module")
def inputs(landscape):
    """Return low-, normal- and high-contrast images, with masks that have no data in one corner."""
    image = landscape.render(landscape.grid(128, 96, 0.5))
    images = np.stack([image // 12 + 100, image, (image > image.mean()).astype(np.uint8) * 255])
    masks = np.ones(images.shape[:3], bool)
    masks[:, :37, :70] = False
    return images, masks


@torch.no_grad()
def run_torch_encoder(encoder, inputs):
    return encoder(*to_batch(*inputs, torch.device("cpu"))).permute(0, 2, 3, 1).numpy()


def test_pretrained_graphs_agree_with_torch_encoder(inputs, tmp_path):
    expected = run_torch_encoder(Encoder.load(), inputs)
    assert (Embedder(PRETRAINED_ENCODER, "cpu")(*inputs) * expected).sum(-1).mean((1, 2)).min() > 0.98
    pretrained = read_weights(PRETRAINED_ENCODER, "encoder")
    float_graphs = {key: part for key, part in pretrained.graphs.items() if key != "encoder/int8"}
    replace(pretrained, graphs=float_graphs).write(tmp_path / "floats")
    np.testing.assert_allclose(Embedder(tmp_path / "floats", "cpu")(*inputs), expected, atol=1e-3)


@torch.no_grad()
def test_pretrained_graphs_agree_with_torch_matcher(inputs):
    network, weights, rng = LoftrAerial.load(), read_weights(PRETRAINED_MATCHER, "matcher"), np.random.default_rng(0)
    volume = rng.normal(0, 0.2, (1, 7, 9, CHANNEL_COUNT)).astype(np.float32), rng.random((1, 7, 9)) > 0.2
    image_and_mask, cells = (inputs[0][1:2].transpose(0, 3, 1, 2), inputs[1][1:2, None]), rng.integers(10, 20, (7, 2))
    arrays = [np.ascontiguousarray(array) for array in 2 * image_and_mask]
    features = [array.numpy() for array in network.extract_features(*map(torch.tensor, arrays))]
    for actual, expected_output in zip(Network(weights, "features", "cpu")(*arrays), features, strict=True):
        assert np.corrcoef(actual.ravel(), expected_output.ravel())[0, 1] > 0.99  # In INT8.
    np.testing.assert_allclose(features[0], features[1][:, 2::4, 2::4], atol=1e-3)
    matches = *features, cells, cells, np.ones((7, 2), np.float32)
    for name, stage, stage_inputs in ("coarse", network.match_cells, volume), ("fine", network.refine_matches, matches):
        expected = stage(*map(torch.tensor, stage_inputs))
        for actual, expected_output in zip(Network(weights, name, "cpu")(*stage_inputs), expected, strict=True):
            np.testing.assert_allclose(actual, expected_output.numpy(), atol=1e-2)


def test_saved_encoder_reloads_and_runs_at_other_sizes(inputs, tmp_path):
    torch.manual_seed(0)
    encoder, path = Encoder("test_resnet", 64), tmp_path / "encoder.safetensors"
    for _ in range(5):  # Untrained batch norms have no statistics yet.
        run_torch_encoder(encoder, inputs)
    encoder.save(path)
    assert encoder.training
    for images, masks in inputs, (inputs[0][:1, -16:, -16:], inputs[1][:1, -16:, -16:]):
        expected = run_torch_encoder(Encoder.load(path), (images, masks))
        assert (Embedder(path, "cpu")(images, masks) * expected).sum(-1).mean() > 0.97


def test_int8_graph_handles_negative_gains_and_16_bit_overflow(tmp_path):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(16, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 1)).eval()
    with torch.no_grad():
        network[0].weight[::2] = 0.1
        network[1].weight[4:] = -1
    example = torch.randn(2, 16, 8, 8).clamp(-1, 1)
    example[0] = 1
    graph = Graph(nn.Sequential.forward, {"x": example}, {"x": (0, 2, 3)}, ["y"], int8="")
    weights = export_weights(tmp_path, "test", {}, network, {"small": graph})
    assert weights.serialise_model("small", "int8").count(b"QLinearConv") == 2
    expected = network(1.7 * example).detach().numpy()
    [actual] = Network(weights, "small", "cpu")(1.7 * example.numpy())
    assert np.abs(actual - expected).max() < 0.03 * np.abs(expected).max()


@pytest.mark.parametrize("name", ["resnet81", "hf-hub:someone/model"])
def test_unknown_backbone_is_rejected(name):
    with pytest.raises(GeolocError, match="no backbone"):
        Encoder(name, 8)


def test_unknown_device_is_rejected():
    with pytest.raises(GeolocError, match="no device"):
        select_torch_device("cuda:99")
