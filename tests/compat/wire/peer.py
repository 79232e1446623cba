"""Runs the frozen peer, and exchanges handshake messages and frames with it over TCP."""

import os
import socket
import struct
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

PATIENCE = 60  # seconds; it only turns a hang into a failure
MAGIC = b"BELAY\0"
PING = bytes(8)
HOST = os.environ.get("BELAY_TEST_HOST", "127.0.0.1")
TRANSPORTS = os.environ.get("BELAY_TEST_TRANSPORTS", "shm,tcp").split(",")

Process = subprocess.Popen[str]


@dataclass(frozen=True)
class Peer:
    """How to run one end of a scenario."""

    program: str
    scenario: str
    transport: str = "tcp"
    secret: str = ""
    path: str = "checked"

    @contextmanager
    def start(self, role: str, port: int) -> Iterator[Process]:
        scheme = f"{self.transport}://" if self.transport else ""
        command = [self.program, role, f"{scheme}{HOST}:{port}", self.path, self.scenario]
        environment = {**os.environ, "BELAY_SECRET": self.secret, "BELAY_TRANSPORT": ""}
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextmanager
    def connected(self, role: str) -> Iterator[tuple[Process, socket.socket]]:
        """Starts the peer in `role`, and gives the other end of its TCP connection."""
        if role == "server":
            with self.start(role, 0) as process:
                assert process.stdout is not None
                port = int(process.stdout.readline().rpartition(":")[2])
                with socket.create_connection((HOST, port), PATIENCE) as connection:
                    yield process, connection
        else:
            with socket.create_server((HOST, 0)) as listener:
                listener.settimeout(PATIENCE)
                with (
                    self.start(role, listener.getsockname()[1]) as process,
                    listener.accept()[0] as connection,
                ):
                    connection.settimeout(PATIENCE)
                    yield process, connection


def read_exactly(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        part = connection.recv(size - len(data))
        if not part:
            raise EOFError(f"the peer hung up after {len(data)} of {size} bytes")
        data += part
    return data


def read_record(connection: socket.socket) -> bytes:
    """The next handshake message or frame, with its lengths. It is empty once the peer has hung up."""
    start = PING
    while start == PING:
        if not connection.recv(1, socket.MSG_PEEK):
            return b""
        start = read_exactly(connection, 8)
    if start.startswith(MAGIC):
        length = read_exactly(connection, 4)
        return start + length + read_exactly(connection, int.from_bytes(length, "little"))
    return start + read_exactly(connection, sum(struct.unpack("<II", start)))
