"""Runs `async def` tests on each event loop, and gives them an address on each transport."""

import asyncio
import importlib
import inspect
import os

import pytest

pytest.register_assert_rewrite("support")

TRANSPORTS = os.environ.get("BELAY_TEST_TRANSPORTS", "shm,tcp").split(",")
LOOPS = os.environ.get("BELAY_TEST_LOOPS", "asyncio,uvloop").split(",")


@pytest.fixture(params=TRANSPORTS)
def address(request):
    return f"{request.param}://{os.environ.get('BELAY_TEST_HOST', '127.0.0.1')}:0"


@pytest.fixture
def torch():
    if os.environ.get("BELAY_TEST_NO_TORCH"):
        pytest.skip("PyTorch takes minutes to load here")
    return pytest.importorskip("torch")


def pytest_generate_tests(metafunc):
    if inspect.iscoroutinefunction(metafunc.function) and "loop_factory" not in metafunc.fixturenames:
        metafunc.fixturenames.append("loop_factory")
    if "loop_factory" in metafunc.fixturenames:
        metafunc.parametrize(
            "loop_factory", [importlib.import_module(name).new_event_loop for name in LOOPS], ids=LOOPS
        )


def pytest_pyfunc_call(pyfuncitem):
    if not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters}
    complaints = []
    with asyncio.Runner(loop_factory=pyfuncitem.callspec.params["loop_factory"]) as runner:
        runner.get_loop().set_exception_handler(lambda loop, context: complaints.append(context))
        runner.run(pyfuncitem.obj(**arguments))
    assert complaints == []
    return True
