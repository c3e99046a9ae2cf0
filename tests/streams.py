"""Live video senders for tests, which use only the loopback interface."""

import socket
import struct
import threading
from contextlib import contextmanager, suppress
from io import BytesIO
from itertools import count

import av

RATE_HZ, DATAGRAM_BYTES = 30, 7 * 188


def find_free_port(socket_type=socket.SOCK_DGRAM):
    with socket.socket(type=socket_type) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def encode_stream(images, container_format="mpegts"):
    """Return `images` encoded as H.264, one chunk of bytes for each frame. Every fifth frame is a key frame."""
    buffer, chunks, options = BytesIO(), [], {"g": "5", "tune": "zerolatency", "preset": "ultrafast", "crf": "18"}
    with av.open(buffer, "w", container_format, container_options={"flush_packets": "1"}) as container:
        height, width = images[0].shape[:2]
        stream = container.add_stream("libx264", RATE_HZ, options, width=width, height=height)
        for image in images:
            start = buffer.tell()
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image)))
            chunks.append(buffer.getvalue()[start:])
    return chunks


def split_datagrams(chunk):
    return [chunk[start : start + DATAGRAM_BYTES] for start in range(0, len(chunk), DATAGRAM_BYTES)]


@contextmanager
def run_in_thread(target):
    """Run `target` in a thread for the duration of the context, passing it an event that is set on exit."""
    thread = threading.Thread(target=target, args=[stop := threading.Event()])
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def send_udp(chunks, port, drop_interval=10**9):
    """Send `chunks` to `port` in a loop at the frame rate, dropping one datagram in every `drop_interval`."""

    def send(stop):
        sequence_numbers = count(1)
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for frame in count():
                for datagram in split_datagrams(chunks[frame % len(chunks)]):
                    if next(sequence_numbers) % drop_interval:
                        sender.sendto(datagram, ("127.0.0.1", port))
                if stop.wait(1 / RATE_HZ):
                    return

    return run_in_thread(send)


def send_rtp(images, port):
    def send(stop):
        with av.open(f"rtp://127.0.0.1:{port}", "w", "rtp") as container:
            options = {"g": "5", "tune": "zerolatency", "x264-params": "repeat-headers=1"}
            stream = container.add_stream("libx264", RATE_HZ, options, width=images[0].shape[1], height=len(images[0]))
            for frame in count():
                with suppress(ConnectionError):
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(images[frame % len(images)])))
                if stop.wait(1 / RATE_HZ):
                    return

    return run_in_thread(send)


def serve_rtsp(chunks, port, status="200 OK"):
    """Serve `chunks` with a minimal RFC 2326 server: one client, and MPEG-TS over interleaved RTP."""
    session = "v=0\r\ns=test\r\nm=video 0 RTP/AVP 33\r\na=control:video\r\n"
    server = socket.create_server(("127.0.0.1", port))
    server.settimeout(0.05)

    def handle_client(client, stop):
        requests, method = client.makefile("r"), ""
        while method != "PLAY" and (method := requests.readline().split(" ")[0]):
            headers = dict(line.strip().split(": ", 1) for line in iter(requests.readline, "\n"))
            body = session if method == "DESCRIBE" else ""
            transport = "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n" if method == "SETUP" else ""
            head = f"RTSP/1.0 {status}\r\nCSeq: {headers['CSeq']}\r\nSession: 1\r\n{transport}"
            client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        sequence_numbers = count()
        for frame in count() if method else ():
            for datagram in split_datagrams(chunks[frame % len(chunks)]):
                packet = struct.pack(">BBHII", 0x80, 33, next(sequence_numbers) % 2**16, frame * 3000, 1) + datagram
                client.sendall(struct.pack(">cBH", b"$", 0, len(packet)) + packet)
            if stop.wait(1 / RATE_HZ):
                return

    def serve(stop):
        with server:
            while not stop.is_set():
                with suppress(OSError), server.accept()[0] as client:
                    handle_client(client, stop)

    return run_in_thread(serve)
