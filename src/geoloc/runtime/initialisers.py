"""Insertion of tensors into a serialised ONNX graph, without the `onnx` package and its import time.

Protobuf merges concatenated messages, so it is enough to append a model that holds only initialisers.
"""

import numpy as np

from geoloc.arrays import Array

# Field numbers and element types, from onnx.proto.
_PRODUCER, _GRAPH, _INITIALISER = 2, 7, 5
_DIMS, _DATA_TYPE, _NAME, _RAW_DATA = 1, 2, 8, 9
_DATA_TYPES = {"float32": 1, "int32": 6, "int64": 7, "bool": 9}


def append_initialisers(model: bytes, tensors: dict[str, Array]) -> bytes:
    """Return the serialised `model` with `tensors` added to its graph as initialisers."""
    initialisers = (_encode_field(_INITIALISER, _encode_tensor(name, tensor)) for name, tensor in tensors.items())
    return b"".join(
        [
            model,
            _encode_field(_PRODUCER, b"geoloc"),
            *(_encode_field(_GRAPH, initialiser) for initialiser in initialisers),
        ]
    )


def _encode_tensor(name: str, tensor: Array) -> bytes:
    """Serialise `tensor` as a `TensorProto`, with floats converted to float32."""
    tensor = tensor.astype(np.float32) if tensor.dtype.kind == "f" else tensor
    fields = [(_DIMS, size) for size in tensor.shape] + [(_DATA_TYPE, _DATA_TYPES[tensor.dtype.name])]
    varint_fields = b"".join(
        _encode_varint(field_number << 3) + _encode_varint(value) for field_number, value in fields
    )
    return varint_fields + _encode_field(_NAME, name.encode()) + _encode_field(_RAW_DATA, tensor.tobytes())


def _encode_field(field_number: int, payload: bytes) -> bytes:
    """Serialise `payload` as the length-delimited protobuf field `field_number`."""
    return _encode_varint(field_number << 3 | 2) + _encode_varint(len(payload)) + payload


def _encode_varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encode_varint(value >> 7)
