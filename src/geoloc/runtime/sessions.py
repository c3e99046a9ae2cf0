"""ONNX Runtime sessions without telemetry, logging or spinning threads."""

from pathlib import Path
from tempfile import TemporaryDirectory

import onnxruntime
from onnxruntime import InferenceSession as Session

from geoloc.errors import GeolocError
from geoloc.runtime.forking import set_forking_enabled

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_FATAL_SEVERITY = 4

onnxruntime.disable_telemetry_events()  # For a program that imported it before geoloc could set the variable.


def has_cuda_build() -> bool:
    return CUDA in onnxruntime.get_available_providers()


def open_session(model: bytes, gpu: int | None = None, threads: int = 1) -> Session:
    """Open the serialised `model` on the GPU with index `gpu`, or on the CPU if that is `None`."""
    if gpu is None:
        return Session(model, _make_options(threads), [CPU])
    set_forking_enabled(False)
    onnxruntime.preload_dlls()  # CUDA and cuDNN, from NVIDIA's wheels.
    # The default would benchmark every convolution algorithm again for each image size.
    cuda = CUDA, {"device_id": gpu, "cudnn_conv_algo_search": "HEURISTIC"}
    session = Session(model, _make_options(threads), [cuda, CPU], enable_fallback=False)
    if CUDA not in session.get_providers():
        raise GeolocError("ONNX Runtime could not load CUDA and cuDNN")
    return session


def fold_constants(model: bytes) -> bytes:
    """Return `model` with its constants folded and only standard operators, so that any runtime can load it."""
    options = _make_options(1)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with TemporaryDirectory() as directory:
        options.optimized_model_filepath = str(path := Path(directory) / "model.onnx")
        Session(model, options, [CPU])
        return path.read_bytes()


def _make_options(threads: int) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_SEVERITY
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_mem_pattern = False  # It would cache a memory plan for every image size.
    return options
