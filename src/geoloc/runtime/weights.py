"""Weights files: safetensors that hold a network's tensors, its ONNX graphs and a JSON header."""

import hashlib
import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from geoloc.arrays import Array
from geoloc.errors import GeolocError
from geoloc.files import write_atomically
from geoloc.runtime.initialisers import append_initialisers

FORMAT_VERSION = 3
PRETRAINED_DIRECTORY = Path(__file__).parents[1] / "models" / "shipped"
PRETRAINED_ENCODER = PRETRAINED_DIRECTORY / "encoder.safetensors"
PRETRAINED_MATCHER = PRETRAINED_DIRECTORY / "matcher.safetensors"
PRETRAINED_SECOND_ENCODER = PRETRAINED_DIRECTORY / "second-encoder.safetensors"
RANGES_TENSOR = "ranges"
"""The name of the tensor with the activation range of each layer of an INT8 graph."""
_GRAPH_PREFIX = "onnx/"
_CHECKSUM_KEY = "crc32"
"""An optional header key, with the checksum of the rest of the header and of every tensor and graph."""


@dataclass(frozen=True)
class Weights:
    """The content of a weights file."""

    path: Path
    header: dict[str, Any]
    """`kind`, `format_version`, `settings`, and any parameters that were fitted to these tensors."""
    tensors: dict[str, Array]
    """The network's state dict."""
    graphs: dict[str, Array] = field(default_factory=dict)
    """Keyed by `NAME/PART`, as in docs/export.md. Graphs refer to `tensors` by name. Format 1 has none."""

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments of the network's constructor."""
        return self.header["settings"]

    @property
    def graph_names(self) -> list[str]:
        return sorted({key.partition("/")[0] for key in self.graphs})

    @property
    def digest(self) -> str:
        """The SHA-256 of the tensors alone, which a new header or new graphs do not change."""
        digest = hashlib.sha256()
        for name, tensor in sorted(self.tensors.items()):
            digest.update(name.encode() + tensor.tobytes())
        return digest.hexdigest()

    def serialise_model(self, name: str, part: str) -> bytes:
        """Return the graph `name` as a complete serialised ONNX model. `part` is float, int8 or calibration."""
        tensors = {key: self.tensors[key] for key in json.loads(self.graphs[f"{name}/tensors"].tobytes())}
        if part == "int8" and f"{name}/calibration" in self.graphs:
            tensors[RANGES_TENSOR] = self.graphs[f"{name}/{RANGES_TENSOR}"]
        return append_initialisers(self.graphs[f"{name}/{part}"].tobytes(), tensors)

    def write(self, path: Path, **entries: Any) -> None:
        """Write the weights atomically to `path`, with `entries` and a checksum added to the header."""
        tensors = self.tensors | {_GRAPH_PREFIX + key: value for key, value in self.graphs.items()}
        tensors = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
        header = self.header | entries
        header[_CHECKSUM_KEY] = _compute_checksum(header, tensors)
        write_atomically(path, save(tensors, {"geoloc": json.dumps(header)}))


def read_weights(path: Path, kind: str) -> Weights:
    """Read the file at `path`, and raise if it is damaged or holds no network of the given `kind`."""
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {}).get("geoloc", "{}"))
            _check_header(path, header, kind)
            tensors = file.get_tensors()
    except (OSError, SafetensorError, ValueError, TypeError) as error:
        raise GeolocError(f"{path} cannot be read as a safetensors file: {error}") from error
    if _CHECKSUM_KEY in header and header.pop(_CHECKSUM_KEY) != _compute_checksum(header, tensors):
        raise GeolocError(f"{path} is damaged: its checksum does not match; copy or save it again")
    keys = [key for key in tensors if key.startswith(_GRAPH_PREFIX)]
    return Weights(path, header, tensors, {key.removeprefix(_GRAPH_PREFIX): tensors.pop(key) for key in keys})


def _compute_checksum(header: dict[str, Any], tensors: dict[str, Array]) -> int:
    checksum = zlib.crc32(json.dumps(header).encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype.str} {tensor.shape}".encode() + tensor.tobytes(), checksum)
    return checksum


def _check_header(path: Path, header: dict[str, Any], kind: str) -> None:
    if not isinstance(header, dict) or header.get("kind") != kind or not {"format_version", "settings"} <= set(header):
        raise GeolocError(f"{path} holds no geoloc {kind}; pass the {kind}.safetensors that a training run writes")
    if header["format_version"] > FORMAT_VERSION:
        raise GeolocError(f"{path} has weights format {header['format_version']}, newer than this geoloc; upgrade it")
