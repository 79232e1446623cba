"""A server fills a trainer's batches in place. A batch that is late is skipped, and its array used again.

    python data_loader.py 127.0.0.1:0

Both ends are in this process, so that it runs by itself.
"""

import asyncio
import sys

import numpy as np

import belay
from belay import rpc

SHAPE = (64, 1024)
STRAGGLER = 2

server = rpc.Server()


@server.method
async def fill(request: rpc.Request) -> None:
    number = int(request.body.text())
    if number == STRAGGLER:
        await asyncio.sleep(3600)
    await request.connection.write(np.full(SHAPE, number, np.float32), request.regions[0])


async def main(address: str) -> None:
    listener = belay.listen(address)
    server.serve(listener)
    loader = rpc.Channel(listener.address)
    batch = np.zeros(SHAPE, np.float32)
    for number in range(4):
        try:
            call = loader.call("fill", str(number), lend=[rpc.Attachment(batch, "write")])
            await asyncio.wait_for(call, 0.1 if number == STRAGGLER else 60)
            print(f"batch {number} has the mean {batch.mean()}")
        except TimeoutError:
            await belay.settled(batch)  # From here on, nothing of the late call can land in the array.
            print(f"batch {number} is late")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1] if sys.argv[1:] else "127.0.0.1:0"))
