"""Live telemetry as JSON Lines, whose keys are the column names of a telemetry CSV."""

import json
import logging
import re
import socket
import sys
import threading
from collections.abc import Iterator
from dataclasses import fields
from io import FileIO
from pathlib import Path
from time import monotonic, sleep

from geoloc.errors import GeolocError
from geoloc.frame import Telemetry, is_valid_telemetry_value
from geoloc.inputs.live.source import parse_host_and_port

FIELD_NAMES = [field.name for field in fields(Telemetry)]
EXPIRY_S = 3.0
"""A value expires unless it is sent again within this time. The field of view never expires."""
MAX_LINE_BYTES, POLL_INTERVAL_S = 65536, 0.02

logger = logging.getLogger(__name__)


class LiveTelemetry:
    """A reader of telemetry from standard input (`-`), a named pipe, a growing file or `udp://HOST:PORT`."""

    def __init__(self, location: str) -> None:
        self._location, self._warned = location, False
        self._values: dict[str, tuple[float, float]] = {}
        if address := re.match(r"udp:[/\\]+(.*)", location):  # Conversion to a `Path` may have changed the slashes.
            chunks = _receive_datagrams(self._bind_socket(f"udp://{address[1]}"))
        elif location == "-" or Path(location).is_file() or Path(location).is_fifo():
            chunks = _read_chunks(location)
        else:
            raise GeolocError(f"{location} is no file or pipe; give live telemetry as one, as - or as udp://HOST:PORT")
        threading.Thread(target=self._read_lines, args=[chunks], name="geoloc-telemetry", daemon=True).start()

    def get_latest(self) -> Telemetry:
        """Return the latest value of each field that has not expired."""
        oldest_s, values = monotonic() - EXPIRY_S, self._values.copy()
        return Telemetry(
            **{
                name: value
                for name, (value, received_s) in values.items()
                if received_s > oldest_s or name == "hfov_deg"
            }
        )

    @staticmethod
    def _bind_socket(address: str) -> socket.socket:
        try:
            listener = socket.socket(type=socket.SOCK_DGRAM)
            listener.bind(parse_host_and_port(address, address))
        except OSError as error:
            raise GeolocError(f"{address} cannot be listened on: {error.strerror}") from error
        return listener

    def _read_lines(self, chunks: Iterator[bytes]) -> None:
        partial_line = b""
        try:
            for chunk in chunks:
                *lines, partial_line = (partial_line[:MAX_LINE_BYTES] + chunk).split(b"\n")
                for line in filter(bytes.strip, lines):
                    self._parse_line(line)
        except OSError as error:
            logger.warning(f"{self._location} cannot be read ({error.strerror}); going on without it")

    def _parse_line(self, line: bytes) -> None:
        try:
            values = {name: value for name, value in json.loads(line).items() if name in FIELD_NAMES}
        except ValueError, AttributeError, RecursionError:
            values = {}
        valid_values = {name: value for name, value in values.items() if is_valid_telemetry_value(name, value)}
        self._values |= {name: (value, monotonic()) for name, value in valid_values.items()}
        if not self._warned and (not values or any(isinstance(value, str) for value in values.values())):
            self._warned = True
            logger.warning(
                f"{self._location} has a line that is not a JSON object with numbers for any of "
                f"{', '.join(FIELD_NAMES)}: {line[:60]!r}. Such lines are skipped"
            )


def _receive_datagrams(listener: socket.socket) -> Iterator[bytes]:
    while True:
        yield listener.recv(MAX_LINE_BYTES) + b"\n"


def _read_chunks(location: str) -> Iterator[bytes]:
    """Yield the bytes of the file or pipe `location` as they arrive."""
    # Unbuffered, because Python cannot exit while a thread holds a buffered file's lock.
    with FileIO(sys.stdin.fileno(), closefd=False) if location == "-" else FileIO(location) as file:
        while (chunk := file.read(MAX_LINE_BYTES)) or location != "-":
            yield chunk
            if not chunk:  # The file may grow, and a pipe may get a new writer.
                sleep(POLL_INTERVAL_S)
