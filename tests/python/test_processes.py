"""Exit, Ctrl-C, fork, and peers in other processes."""

import asyncio
import os
import signal
import sys

import pytest
from support import PATIENCE, fails, freeze, output_of, run_script, script, started

import belay

IN_FLIGHT = """
    import asyncio, sys, threading, time, belay
    from belay import rpc
    kept = []

    async def start_work():
        listener = belay.listen(sys.argv[1])
        near, far = await belay.connect(listener.address), await listener.accept()
        lease = await far.lend(bytearray(1 << 23))
        region = await near.open(lease.token)
        server = rpc.Server()
        server.add("hang", lambda request: asyncio.Future())
        server.serve(listener)
        kept.extend([near, far, lease, region, near.receive(), rpc.Channel(listener.address).call("hang")])
        await asyncio.sleep(0.01)
        kept.append(near.write(bytearray(1 << 23), region))
        return near, region

    async def work_for_ever(running):
        near, region = await start_work()
        source = belay.allocate(1 << 23)
        running()
        while True:
            await near.write(source, region)
"""


@pytest.mark.parametrize(
    "ending",
    [
        "asyncio.run(start_work())",
        "import uvloop; uvloop.run(start_work())",
        "kept.append(asyncio.new_event_loop()); kept[0].run_until_complete(start_work())",
        "thread = threading.Thread(target=asyncio.run, args=[start_work()]); thread.start()",
        "running = threading.Event()\n"
        "    threading.Thread(target=asyncio.run, args=[work_for_ever(running.set)], daemon=True).start()\n"
        "    running.wait(); time.sleep(0.02)",
    ],
    ids=["run", "uvloop", "unclosed", "thread", "daemon"],
)
def test_the_interpreter_exits_with_work_in_flight(address, ending):
    assert run_script(f"{IN_FLIGHT}\n    {ending}\n    print('bye')", address) == "bye\n"


@pytest.mark.parametrize("runner", ["asyncio.run", "loop.run_until_complete"])
async def test_what_was_sent_is_delivered_at_exit(address, runner):
    listener = belay.listen(address)
    source = f"""
        import asyncio, sys, belay
        async def main():
            global connection
            connection = await belay.connect(sys.argv[1])
            connection.send(bytes(1 << 20)).detach()
        loop = asyncio.new_event_loop()
        {runner}(main())
    """
    with script(source, listener.address) as process:
        assert [len(message) async for message in await listener.accept()] == [1 << 20]
        await asyncio.to_thread(output_of, process)


@pytest.mark.parametrize(
    "waiting",
    [
        "asyncio.run(work_for_ever(running))",
        "import uvloop; uvloop.run(work_for_ever(running))",
        "asyncio.run(wait_for_ever())",
        "asyncio.new_event_loop().run_until_complete(wait_for_ever())",
        "belay.testing.Simulation().run(work_for_ever(running))",
    ],
    ids=["busy", "uvloop", "idle", "plain-loop", "simulation"],
)
def test_ctrl_c_ends_the_program(address, waiting):
    source = f"""{IN_FLIGHT}
    import signal; signal.signal(signal.SIGINT, signal.default_int_handler)
    running = lambda: print("running", flush=True)
    async def wait_for_ever():
        near, region = await start_work()
        running()
        await near.receive()
    {waiting}
    """
    with script(source, address) as process:
        assert process.stdout.readline() == "running\n"
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=PATIENCE)[1]
        assert process.returncode == -signal.SIGINT


FORKING = """
    import asyncio, gc, multiprocessing, os, sys, warnings, belay
    warnings.simplefilter("ignore", DeprecationWarning)

    async def greet(address):
        async with belay.connect(address) as connection:
            await connection.send(belay.allocate(3))

    def child(address, inherited=None):
        for connection in inherited or ():
            try:
                connection.send(b"stolen")
            except RuntimeError as error:
                print(error, flush=True)
        if inherited:
            inherited.clear()
            gc.collect()
        asyncio.run(greet(address))

    async def main(method):
        listener = belay.listen(sys.argv[1])
        ends = [await belay.connect(listener.address), await listener.accept()]
        waiting = ends[1].receive()
        arguments = [listener.address, ends[:1]] if method == "fork" else [listener.address]
        process = multiprocessing.get_context(method).Process(target=child, args=arguments)
        process.start()
        print(len(await (await listener.accept()).receive()))
        await asyncio.to_thread(process.join)
        await ends[0].send(b"intact")
        print((await waiting).text(), process.exitcode)

    if __name__ == "__main__":
        belay.allocate(1)
        asyncio.run(main(sys.argv[2]))
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_has_its_own_worker_and_leaves_its_parents_alone(address, method, tmp_path):
    (tmp_path / "main.py").write_text(f"if True:{FORKING}")
    with started(sys.executable, tmp_path / "main.py", address, method) as process:
        refusal = "this belongs to the parent process; a child needs its own worker\n" * (method == "fork")
        assert output_of(process) == f"{refusal}3\nintact 0\n"


def test_a_child_that_exits_normally_leaves_its_parents_loop_alone(address):
    source = """
        import asyncio, os, sys, warnings, belay
        warnings.simplefilter("ignore", DeprecationWarning)
        async def connect():
            listener = belay.listen(sys.argv[1])
            return await belay.connect(listener.address), await listener.accept()
        async def exchange():
            waiting = asyncio.create_task(far.receive())
            await asyncio.sleep(0.01)
            await near.send(b"intact")
            print((await waiting).text())
        loop = asyncio.new_event_loop()
        near, far = loop.run_until_complete(connect())
        if os.fork() == 0:
            sys.exit()
        assert os.wait()[1] == 0
        loop.run_until_complete(exchange())
    """
    assert run_script(source, address) == "intact\n"


async def test_a_frozen_peer_is_shut_out_and_a_dead_one_is_noticed(address):
    source = """
        import asyncio, sys, belay
        async def main():
            owner = await belay.connect(sys.argv[1])
            region = await owner.open(await owner.receive())
            await owner.send(b"opened")
            await owner.receive()
            try:
                await owner.write(b"late", region)
            except belay.Error as error:
                print(error.code, flush=True)
            await asyncio.sleep(1000)
        asyncio.run(main())
    """
    listener, page = belay.listen(address), bytearray(4)
    with script(source, listener.address) as process:
        borrower = await listener.accept()
        async with borrower.lend(page) as lease:
            await borrower.send(lease.token)
            await borrower.receive()
            freeze(process)
            await borrower.send(b"go on")
        process.send_signal(signal.SIGCONT)
        assert await asyncio.to_thread(process.stdout.readline) == "revoked\n"
    with fails("peer_lost"):
        await borrower.receive()
    assert page == bytes(4)


@pytest.mark.skipif(
    "asan" in os.environ.get("LD_PRELOAD", ""), reason="the command's ASan clashes with Python's"
)
def test_the_command_comes_with_the_package():
    with started(sys.executable, "-m", "belay", "--version") as process:
        assert belay.__version__ in output_of(process)
