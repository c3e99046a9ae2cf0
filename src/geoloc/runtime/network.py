"""Inference with one graph of a weights file."""

import os
import threading
from dataclasses import replace

import numpy as np

from geoloc.arrays import Array
from geoloc.errors import GeolocError
from geoloc.runtime.devices import parse_gpu_index, resolve_device
from geoloc.runtime.sessions import Session, open_session
from geoloc.runtime.threads import get_thread_count
from geoloc.runtime.weights import RANGES_TENSOR, Weights

MAX_SESSION_THREADS = 8
"""The layers are too small, at the size of one view, to use more threads."""


class Network:
    """Runs the graph `name` of `weights`. It is thread-safe."""

    def __init__(self, weights: Weights, name: str, device: str = "auto") -> None:
        if name not in weights.graph_names:
            raise GeolocError(f"{weights.path} holds no graph called {name}; train or save it again with this geoloc")
        self.device = resolve_device(device)
        self._weights, self._name, self._gpu = weights, name, parse_gpu_index(self.device)
        self._sessions: dict[tuple[int, int], Session] = {}
        self._lock = threading.Lock()

    def __call__(self, *inputs: Array) -> list[Array]:
        """Run the graph on `inputs`, given in the graph's order, and return its outputs."""
        session = self.get_session()
        names = [graph_input.name for graph_input in session.get_inputs()]
        return session.run(None, dict(zip(names, map(np.ascontiguousarray, inputs), strict=True)))

    def get_session(self) -> Session:
        """Return the session for the current thread limit, opening it on first use."""
        # A session's thread count is fixed when it opens, so there is one session for each limit.
        threads = min(get_thread_count(), MAX_SESSION_THREADS) if self._gpu is None else 1
        key = threads, os.getpid() if threads > 1 else 0  # A fork does not inherit a session's thread pool.
        with self._lock:
            if key not in self._sessions:
                use_int8 = self._gpu is None and f"{self._name}/int8" in self._weights.graphs
                self._sessions[key] = _open_graph(
                    self._weights, self._name, "int8" if use_int8 else "float", self._gpu, threads
                )
            return self._sessions[key]


def calibrate_weights(weights: Weights) -> Weights:
    """Return a copy of `weights` with the activation ranges of each INT8 graph computed from its tensors."""
    ranges = {
        f"{name}/{RANGES_TENSOR}": _open_graph(weights, name, "calibration").run([RANGES_TENSOR], {})[0]
        for name in weights.graph_names
        if f"{name}/calibration" in weights.graphs
    }
    return replace(weights, graphs=weights.graphs | ranges)


def _open_graph(weights: Weights, name: str, part: str, gpu: int | None = None, threads: int = 1) -> Session:
    try:
        return open_session(weights.serialise_model(name, part), gpu, threads)
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        cause = str(error).partition("\n")[0]
        raise GeolocError(
            f"the {name} graph of {weights.path} does not open; is the file damaged? ({cause})"
        ) from error
