"""The CPUs, and running programs on them."""

import contextlib
import os
import platform
import re
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

HOST = "127.0.0.1"
PATIENCE_SECONDS = 60


class ProgramFailed(Exception):
    """A program did not give its figures."""


def choose_cpus() -> tuple[int, int]:
    """Two that this process may use, on different cores if there are such."""

    def core_of(cpu: int) -> str:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return siblings.read_text() if siblings.exists() else str(cpu)

    first, *others = sorted(os.sched_getaffinity(0))
    apart = [cpu for cpu in others if core_of(cpu) != core_of(first)]
    return first, (apart or others or [first])[0]


def describe() -> dict[str, str]:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {"processor": model[1] if model else platform.machine(), "kernel": platform.release()}


@contextlib.contextmanager
def _started(
    command: Sequence[str], cpus: Sequence[int], settings: Mapping[str, str]
) -> Iterator[subprocess.Popen[str]]:
    try:
        process = subprocess.Popen(
            command,
            env={**os.environ, **settings},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: os.sched_setaffinity(0, cpus),
        )
    except OSError as error:
        raise ProgramFailed(f"cannot run {command[0]}: {error.strerror}") from error
    with process:
        try:
            yield process
        finally:
            process.kill()


def _output_of(process: subprocess.Popen[str], command: Sequence[str]) -> str:
    try:
        output, errors = process.communicate(timeout=PATIENCE_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise ProgramFailed(f"`{' '.join(command)}` took over {PATIENCE_SECONDS} s") from error
    if process.returncode != 0:
        last_words = (errors.strip() or output.strip()).rpartition("\n")[2]
        raise ProgramFailed(f"`{' '.join(command)}` exited with {process.returncode}: {last_words}")
    return output


def run(command: Sequence[str], cpus: Sequence[int], settings: Mapping[str, str] = {}) -> str:
    """The output of `command`, which is confined to `cpus`."""
    with _started(command, cpus, settings) as process:
        return _output_of(process, command)


def free_port() -> int:
    with socket.socket() as holder:
        holder.bind((HOST, 0))
        return int(holder.getsockname()[1])


def _listening(port: int) -> bool:
    # Not by connecting, as these servers take only one client.
    return re.search(rf":{port:04X} 0+:0000 0A ", Path("/proc/net/tcp").read_text()) is not None


def run_pair(
    server: Sequence[str], client: Sequence[str], port: int, cpus: Sequence[int], settings: Mapping[str, str]
) -> str:
    """The output of `client`, on the first of `cpus`, against `server`, which listens on `port` on the last."""
    with _started(server, cpus[-1:], settings) as process:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not _listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                _output_of(process, server)
                raise ProgramFailed(f"`{' '.join(server)}` never listened")
            time.sleep(0.002)
        output = run(client, cpus[:1], settings)
        _output_of(process, server)  # killed, it could leave files in /dev/shm
        return output
