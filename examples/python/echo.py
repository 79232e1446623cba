"""An echo call made twice: with messages, then with a one-sided write and read and no message at all.

    python echo.py server 127.0.0.1:7471
    python echo.py client 127.0.0.1:7471

Either end may be ../echo.cpp instead.
"""

import asyncio
import sys

import belay


async def client(address: str) -> None:
    async with belay.connect(address) as server:
        await server.send("hello by message")
        print("echoed:", (await server.receive()).text())

        # The request goes into memory that we ask for, and handing that back is what starts the call.
        request = b"hello by write and read"
        inbox = await server.request_region(len(request))
        await server.write(request, inbox)
        await server.hand_back(inbox)

        # The reply waits in memory that the server offers.
        async with server.receive_region() as outbox:
            reply = bytearray(outbox.size)
            await server.read(reply, outbox)
        print("echoed:", reply.decode())


async def server(address: str) -> None:
    with belay.listen(address) as listener:
        print("listening on", listener.address, flush=True)
        client = await listener.accept()
    async with client:
        message = await client.receive()
        print("received:", message.text())
        await client.send(message)

        request = await client.receive_buffer()
        print("received:", request.text())
        await client.offer(request, access="read")
        await belay.settled(request)  # The client has let go of it by then.


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["server" | "client" as role, address]:
            asyncio.run(server(address) if role == "server" else client(address))
        case _:
            sys.exit(f"usage: {sys.argv[0]} server|client HOST:PORT")
