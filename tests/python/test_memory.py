import array
import asyncio
import gc
import mmap
import os
import weakref

import numpy as np
import pytest
from support import built, connected, fails, lent, run_script, until

import belay
from belay.testing import Simulation


class OnlyDLPack:
    def __init__(self, inner):
        self.__dlpack__, self.__dlpack_device__ = inner.__dlpack__, inner.__dlpack_device__


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, OnlyDLPack])
def test_adopting_and_exporting_copy_nothing(wrap):
    original = np.arange(12, dtype=np.float32).reshape(3, 4)
    buffer = belay.adopt(wrap(original))
    assert (buffer.size, buffer.readonly, buffer.device) == (48, False, None)
    for exported in (np.frombuffer(buffer, np.uint8), np.from_dlpack(buffer), np.asarray(buffer[4:8])):
        assert np.shares_memory(exported, original)
    memoryview(buffer.slice(4, 4)).cast("f")[0] = 7.5
    assert original[0, 1] == 7.5


@pytest.mark.parametrize(
    "original",
    [
        np.array(["2026-01-01"], "datetime64[D]"),
        np.zeros(2, [("Odd", "i4"), ("b", "f8")]),
        np.float64(3),
        np.zeros((0, 4)),
        array.array("i", [1, 2]),
    ],
    ids=["dates", "records", "scalar", "empty", "array"],
)
def test_any_plain_data_is_taken(original):
    assert bytes(belay.adopt(original)) == original.tobytes()


@pytest.mark.parametrize(
    ("original", "reason"),
    [
        (np.zeros((4, 4))[:, :2], r"strided.*shape is \(4, 2\)"),
        (np.zeros((4, 2)).T, "strided"),
        (np.broadcast_to(np.zeros(1), 9), "strided"),
        (OnlyDLPack(np.zeros(8)[::2]), "strided"),
        (np.zeros(8)[::-1], "backwards"),
        (np.array([object()]), "Python objects"),
        (np.zeros(1, [("a", "i4"), ("b", "O")]), "Python objects"),
    ],
)
def test_what_is_not_a_range_of_plain_bytes_is_refused(original, reason):
    with pytest.raises(ValueError, match=reason):
        belay.adopt(original)


async def test_read_only_memory_is_never_a_target(address):
    near, far = await connected(address)
    _lease, region = await lent(far, near, bytearray(8))
    frozen = np.zeros(8, np.uint8)
    frozen.flags.writeable = False
    for memory in (b"12345678", frozen, OnlyDLPack(frozen), belay.adopt(frozen)[:4]):
        await near.write(memory, region)
        for call in (near.receive_into, near.lend, near.offer, lambda target: near.read(target, region)):
            with pytest.raises(ValueError, match="read-only"):
                call(memory)
    buffer = belay.adopt(b"fixed")
    assert memoryview(buffer).readonly and not np.from_dlpack(buffer).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        buffer.__dlpack__()


async def test_tensors_of_bfloat16_go_both_ways(address, torch):
    near, far = await connected(address)
    source = torch.randn(64, 33, requires_grad=True).to(torch.bfloat16)
    target = torch.zeros_like(source)
    lease, region = await lent(far, near, target)
    await near.write(source, region)
    await lease.revoke()
    assert torch.equal(source, target)

    await near.send(source)
    message = await far.receive()
    received = torch.from_dlpack(message).view(torch.bfloat16).view(64, 33)
    assert received.data_ptr() == np.frombuffer(message, np.uint8).ctypes.data
    del message
    assert torch.equal(received, source)
    for unfit in (source.T, torch.eye(2).to_sparse(), torch.ones(2, dtype=torch.cfloat).conj()):
        with pytest.raises(ValueError, match="strided|sparse"):
            near.send(unfit)


def test_a_tensors_storage_cannot_be_taken_from_under_a_buffer(torch):
    tensor = torch.full((1 << 20,), 7, dtype=torch.uint8)
    buffer = belay.adopt(tensor)
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.untyped_storage().resize_(0)
    tensor.set_(torch.zeros(1, dtype=torch.uint8))
    assert bytes(buffer) == b"\7" * (1 << 20)


def test_memory_cannot_be_resized_or_unmapped_while_it_is_adopted():
    growing, mapped = bytearray(8), mmap.mmap(-1, 4096)
    buffers = [belay.adopt(growing), belay.adopt(mapped)]
    for change in (lambda: growing.extend(bytes(1000)), mapped.close):
        with pytest.raises(BufferError):
            change()
    del buffers
    growing.extend(b"now")
    mapped.close()


async def test_a_lease_keeps_an_array_that_nobody_else_has(address):
    owner, borrower = await connected(address)
    memory = np.zeros(1 << 20, np.uint8)
    alive = weakref.ref(memory)
    lease, region = await lent(owner, borrower, memory)
    del memory
    gc.collect()
    await borrower.write(b"\1" * 1000, region)
    assert alive().sum() == 1000
    await lease.revoke()
    await until(lambda: alive() is None)


@pytest.mark.parametrize(
    "make", [lambda size: np.zeros(size, np.uint8), lambda size: np.asarray(belay.allocate(size))]
)
def test_an_array_is_busy_and_kept_while_a_late_device_writes_it(make):
    async def main():
        owner, borrower = await connected("host:1")
        _lease, region = await lent(owner, borrower, b"\1" * 65536, access="read")
        target = make(65536)
        await borrower.read(target, region)  # The first transfer may have to wait for a registration.
        reading = borrower.read(target, region)
        reading.cancel()
        with fails("cancelled") as caught:
            await reading
        assert caught.value.effect == "unknown"
        assert belay.adopt(target[100:200]).busy()
        with fails("buffer_busy"):
            await borrower.send(target)
        with fails("buffer_busy"):
            memoryview(belay.adopt(target))
        with fails("buffer_busy"):
            np.from_dlpack(belay.adopt(target))
        await belay.not_busy(target)
        await borrower.send(target)

        borrower.read(
            target, region
        )  # Dropping it cancels it, and the oracle checks that nothing is freed early.
        del target
        gc.collect()
        await asyncio.sleep(1)

    for seed in range(10):
        Simulation(seed).run(main())


def test_a_whole_array_is_not_settled_while_a_part_of_it_is_written():
    async def main():
        owner, borrower = await connected("host:1")
        _lease, region = await lent(owner, borrower, b"\1" * 65536, access="read")
        whole = np.zeros(1 << 17, np.uint8)
        borrower.read(whole[:65536], region).detach()
        with fails("buffer_busy"):
            await borrower.send(whole)
        await belay.settled(whole)
        assert whole.sum() == 65536

        await owner.send(whole)
        message = await borrower.receive()
        async with borrower.lend(message):
            with fails("timed_out"):
                await belay.settled(np.frombuffer(message)).timeout(1)

    for seed in range(10):
        Simulation(seed).run(main())


def test_allocation_needs_no_loop_and_outlives_one():
    async def allocate():
        return belay.allocate(100, alignment=4096)

    for buffer in (belay.allocate(100, alignment=4096), asyncio.run(allocate())):
        contents = np.asarray(buffer)
        assert contents.ctypes.data % 4096 == 0 and contents.tolist() == [0] * 100
        with fails("out_of_bounds"):
            buffer.slice(50, 51)
    with fails("out_of_memory"):
        belay.allocate(1 << 62)


ON_A_GPU = """
    import asyncio, sys, belay

    class Foreign:  # A tensor of some other library.
        def __init__(self, inner):
            self.inner, self.__dlpack_device__ = inner, inner.__dlpack_device__
        def __dlpack__(self, stream=None):
            assert stream == 1
            return self.inner.__dlpack__()

    async def main():
        listener = belay.listen(sys.argv[1])
        near, far = await belay.connect(listener.address), await listener.accept()
        source, target = belay.cuda.allocate(1 << 20), belay.cuda.allocate(1 << 20)
        assert source.__dlpack_device__() == (2, 0) and belay.adopt(Foreign(source)).device == 0
        await far.send(b"ab" * (1 << 19))
        await near.receive_into(source)
        async with far.lend(Foreign(target)) as lease:
            await near.write(belay.cuda.after_stream(source), await near.open(lease.token))
        await far.send(Foreign(target[1:5]))
        print((await near.receive()).text(), len(belay.cuda.devices()) > 0)
        try:
            bytes(target)
        except belay.Error as error:
            print(error.code)

    asyncio.run(main())
"""


def test_gpu_memory_goes_in_and_out_by_dlpack_on_the_stand_in(address):
    environment = {**os.environ, "LD_LIBRARY_PATH": str(built("tests/stand-in"))}
    assert run_script(ON_A_GPU, address, env=environment) == "baba True\nunsupported\n"


async def test_tensors_on_a_real_gpu_follow_their_stream(address, torch):
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU here")
    near, far = await connected(address)
    source, target = (torch.zeros(1 << 24, dtype=torch.bfloat16, device="cuda") for _ in range(2))
    lease, region = await lent(far, near, target)
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(100):
            source += 1
        await near.write(source, region)
    await lease.revoke()
    assert bool((torch.from_dlpack(belay.adopt(target)).view(torch.bfloat16) == 100).all())
