"""Tests of the third-party matchers' adapters. LoFTR and SuperGlue run on generated checkpoints."""

import socket
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from kornia.feature import LightGlue, LoFTR
from safetensors.torch import load_file, save_file

from geoloc.errors import GeolocError
from geoloc.matching.homography import fit_homography
from geoloc.matching.matcher import MaskedImage, open_matcher

CPU = "cpu"
CHECKPOINT_DIRECTORY = Path(torch.hub.get_dir()) / "checkpoints"
SHIFT_PX = (24, 16)
"""A whole number of cells, so that even an untrained CNN gives equal features."""
NAMES = ["sift", "xfeat", "lightglue", "loftr", "superglue"]
GROUND = cv2.normalize(
    cv2.GaussianBlur(np.random.default_rng(0).random((141, 187, 3)), (0, 0), 2),
    None,
    0,
    255,
    cv2.NORM_MINMAX,
    cv2.CV_8U,
)


def make_unmasked(image):
    return MaskedImage(image, np.ones(image.shape[:2], bool))


def crop_view(width, height):
    return make_unmasked(GROUND[SHIFT_PX[1] :, SHIFT_PX[0] :][:height, :width])


def get_cached_checkpoint(name):
    if not (CHECKPOINT_DIRECTORY / name).exists():
        pytest.skip(f"{name} is not in torch's hub cache")
    return CHECKPOINT_DIRECTORY / name


def make_loftr(directory):
    """Write a LoFTR checkpoint with random convolutions and identity attention, and return its path."""
    network = LoFTR(None).requires_grad_(False)
    for name, parameter in network.named_parameters():
        if ".norm2." in name or name.startswith("fine_preprocess"):
            parameter.zero_()
    for module in network.modules():
        module.momentum = 1
    mean_features = []
    last = network.backbone.layer3_outconv
    last.register_forward_hook(lambda _, inputs, __: mean_features.append(inputs[0].mean((0, 2, 3))))
    network.backbone.train()(torch.tensor(cv2.cvtColor(GROUND[:96, :96], cv2.COLOR_RGB2GRAY))[None, None] / 255)
    mean_direction = mean_features[0] / mean_features[0].norm()
    last.weight[..., 0, 0] = 8 * (torch.eye(len(mean_direction)) - torch.outer(mean_direction, mean_direction))
    tensors = {f"matcher.{name}": tensor for name, tensor in network.state_dict().items()}
    torch.save({"state_dict": tensors}, directory / "loftr.ckpt")
    return directory / "loftr.ckpt"


def make_superglue(directory):
    """Write a SuperGlue model with a small random SuperPoint and an identity graph network to `directory`."""
    transformers = pytest.importorskip("transformers")
    detector = {"model_type": "superpoint", "encoder_hidden_sizes": [16, 16, 32, 32], "decoder_hidden_size": 64}
    config = transformers.SuperGlueConfig(keypoint_detector_config=detector, gnn_layers_types=["self", "cross"])
    network = transformers.SuperGlueForKeypointMatching(config).requires_grad_(False)
    for name, parameter in network.named_parameters():
        if name.startswith("keypoint_detector") and parameter.ndim == 4:
            torch.nn.init.kaiming_normal_(parameter)
            parameter -= parameter.mean((1, 2, 3), keepdim=True)
        else:
            parameter.zero_()
    network.final_projection.final_proj.weight += 40 * torch.eye(config.hidden_size)
    network.save_pretrained(directory)
    return directory


def link_lightglue(directory):
    (directory / "aliked-n16.pth").symlink_to(get_cached_checkpoint("aliked-n16.pth"))
    (directory / "aliked_lightglue.pth").symlink_to(get_cached_checkpoint("aliked_lightglue_v0-1_arxiv-pth"))
    return directory


@pytest.fixture(scope="module", autouse=True)
def blocked_network():
    def raise_offline_error(*_, **__):
        raise OSError("tests never go online")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", raise_offline_error)
        patch.setattr(socket.socket, "connect", raise_offline_error)
        yield


@pytest.fixture(scope="module", params=NAMES)
def matcher(request, tmp_path_factory):
    torch.manual_seed(0)
    weights = {
        "sift": lambda _: None,
        "xfeat": lambda _: get_cached_checkpoint("xfeat.pt"),
        "lightglue": link_lightglue,
        "loftr": make_loftr,
        "superglue": make_superglue,
    }[request.param](tmp_path_factory.mktemp(request.param))
    return open_matcher(request.param, weights, CPU)


@pytest.mark.parametrize("size", [(149, 93), (85, 117)])
def test_matches_are_in_input_pixels_at_any_size_and_aspect(matcher, size):
    matches = matcher.match(crop_view(*size), make_unmasked(GROUND))
    errors_px = np.linalg.norm(matches.in_map - matches.in_view - SHIFT_PX, axis=1)
    assert (errors_px < 0.5).sum() >= 10
    assert np.median(errors_px[fit_homography(matches).inliers]) < 0.3


def test_masked_pixels_are_never_matched(matcher):
    view, patch = crop_view(149, 117), make_unmasked(GROUND)
    view.mask[:, :30], patch.mask[110:] = False, False
    matches = matcher.match(view, patch)
    assert len(matches.in_view) >= 5
    assert matches.in_view[:, 0].min() >= 29.5
    assert matches.in_map[:, 1].max() <= 109.5


def test_tiny_fully_masked_image_has_no_matches(matcher):
    blank = MaskedImage(np.zeros((9, 5, 3), np.uint8), np.zeros((9, 5), bool))
    matches = matcher.match(blank, blank)
    assert matches.in_view.shape == matches.in_map.shape == (0, 2)


@pytest.mark.parametrize("name", ["xfeat", "lightglue"])
def test_default_weights_are_loaded_from_hub_cache(name, tmp_path):
    link_lightglue(tmp_path) if name == "lightglue" else get_cached_checkpoint("xfeat.pt")
    matches = open_matcher(name, None, CPU).match(crop_view(96, 96), make_unmasked(GROUND))
    assert np.median(matches.in_map - matches.in_view, axis=0) == pytest.approx(SHIFT_PX, abs=0.2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["xfeat", "lightglue", "loftr"])
def test_failed_download_error_names_remedy(name, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr("time.sleep", lambda _: None)
    with pytest.raises(GeolocError, match=r"^the .* could not be downloaded .*--matcher-weights.*$"):
        open_matcher(name, None, CPU)


def prepare_lightglue_directory(directory):
    """Write valid LightGlue weights, so that loading goes on to the detector's file."""
    torch.save(LightGlue(None, input_dim=128).state_dict(), directory / "aliked_lightglue.pth")
    return directory


def prepare_superglue_directory(directory):
    """Write a valid configuration and no tensors, so that loading goes on to the weights file."""
    (make_superglue(directory) / "model.safetensors").unlink()
    return directory


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "file_name", "prepare_directory", "cause"),
    [
        ("xfeat", "xfeat.pt", None, "UnpicklingError"),
        ("loftr", "loftr.ckpt", None, "UnpicklingError"),
        ("lightglue", "aliked_lightglue.pth", prepare_lightglue_directory, "UnpicklingError"),
        ("lightglue", "aliked-n16.pth", prepare_lightglue_directory, "UnpicklingError"),
        ("superglue", "model.safetensors", prepare_superglue_directory, "SafetensorError"),
        ("superglue", "pytorch_model.bin", prepare_superglue_directory, "OSError"),
        ("sift", "weights.pt", None, "takes no weights"),
    ],
)
def test_pickled_code_in_weights_is_rejected_and_not_run(name, file_name, prepare_directory, cause, tmp_path):
    marker_path = tmp_path / "marker"

    class MarkerPayload:
        def __reduce__(self):
            return Path.touch, (marker_path,)

    weights_path = prepare_directory(tmp_path) if prepare_directory else tmp_path / file_name
    torch.save(MarkerPayload(), tmp_path / file_name)
    with pytest.raises(GeolocError) as raised:
        open_matcher(name, weights_path, CPU)
    assert not marker_path.exists()
    assert cause in str(raised.value) and str(weights_path) in str(raised.value)


def test_superglue_logs_licence_and_rejects_missing_tensors(tmp_path, caplog):
    tensors = load_file(make_superglue(tmp_path) / "model.safetensors")
    del tensors["final_projection.final_proj.weight"]
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, tmp_path / "model.safetensors")
    with pytest.raises(GeolocError, match="holds no SuperGlue weights"):
        open_matcher("superglue", tmp_path, CPU)
    assert "non-commercial" in caplog.text


def test_missing_superglue_extra_error_names_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    monkeypatch.delitem(sys.modules, "geoloc.matching.superglue", raising=False)
    with pytest.raises(GeolocError, match=r'pip install "\.\[superglue\]"'):
        open_matcher("superglue", None, CPU)
