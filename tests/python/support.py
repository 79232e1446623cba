import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import belay

# An emulated machine does less of everything.
SCALE = float(os.environ.get("BELAY_TEST_SCALE", "1"))
PATIENCE = 120


def scaled(count):
    return max(1, round(count * SCALE))


async def connected(address, near=belay, far=belay):
    """Both ends of a connection. Either may be given a worker of its own."""
    with far.listen(address) as listener:
        return await near.connect(listener.address), await listener.accept()


async def lent(owner, borrower, memory, **terms):
    lease = await owner.lend(memory, **terms)
    return lease, await borrower.open(lease.token)


@contextlib.contextmanager
def fails(code, match=None):
    with pytest.raises(belay.Error, match=match) as caught:
        yield caught
    assert caught.value.code == code, caught.value


async def turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.001)


def built(path):
    """A file of the C++ build."""
    if "BELAY_TEST_BUILD" not in os.environ:
        pytest.skip("BELAY_TEST_BUILD does not name a build of the C++ programs")
    return Path(os.environ["BELAY_TEST_BUILD"], path)


@contextlib.contextmanager
def started(*command, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), text=True, **{**pipes, **options}) as process:
        try:
            yield process
        finally:
            process.kill()


def script(source, *arguments, **options):
    return started(sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(source), *arguments, **options)


def output_of(process):
    """Waits for a process that must end well, and without a word on standard error."""
    output, errors = process.communicate(timeout=PATIENCE)
    assert (process.returncode, errors) == (0, ""), errors
    return output


def run_script(source, *arguments, **options):
    with script(source, *arguments, **options) as process:
        return output_of(process)


def freeze(process):
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOWAIT)
