"""What wire version 1 lays out for transports other than tcp, checked on the peer that BELAY_PEER names."""

import ipaddress
import mmap
import os
import socket
import struct
import time
import unittest

from peer import HOST, MAGIC, PATIENCE, TRANSPORTS, Peer, read_record
from record import FRAMES, STEPS

UNSUPPORTED = 117  # the peer's exit status for Errc::unsupported
HELLO = struct.pack("<32xQQQq", 0, 1 << 30, 1 << 18, PATIENCE * 10**9)

# The segment has the client's block, the server's, the client's ring and the server's.
BLOCK_SIZE = 128 + 8 * 65536
SLEEP_OFFSET, GATES_OFFSET = 0, 128
RING_SIZE = 256 << 10
FIRST_LAP, WHOLE_LINE = 0x80, 32
GATE_CLOSED = 2
NOTE = struct.Struct("<QQ")  # a message on the Unix socket: its kind, and a slab's id
BELL, SEGMENT, SLAB = range(3)


def peer_for(scenario: str, transport: str) -> Peer:
    return Peer(os.environ["BELAY_PEER"], scenario, transport, path="native")


def say(connection: socket.socket, step: str, body: bytes = b"") -> None:
    connection.sendall(MAGIC + struct.pack("<HII", 1, 4 + len(body), list(STEPS).index(step) + 1) + body)


def hear(connection: socket.socket, step: str) -> bytes:
    record = read_record(connection)
    assert record[12:16] == struct.pack("<I", list(STEPS).index(step) + 1), f"{record!r} is no {step}"
    return record[16:]


class Rings:
    """The client's use of a shared segment, for less than a lap."""

    def __init__(self, segment: mmap.mmap, channel: socket.socket) -> None:
        self.segment = segment
        self.channel = channel
        self.written = 2 * BLOCK_SIZE
        self.read = 2 * BLOCK_SIZE + RING_SIZE

    def send(self, kind: str, rest_of_head: bytes) -> None:
        head = struct.pack("<I", list(FRAMES).index(kind) + 1) + rest_of_head
        record = struct.pack("<BBHI", 0, WHOLE_LINE, len(head), 0) + head
        self.segment[self.written : self.written + len(record)] = record
        self.segment[self.written] = FIRST_LAP
        self.written += 64
        self.channel.send(NOTE.pack(BELL, 0))

    def receive(self, kind: str) -> tuple[bytes, bytes]:
        """The rest of the next frame's head, and its payload."""
        deadline = time.monotonic() + PATIENCE
        while self.segment[self.read] != FIRST_LAP:
            assert time.monotonic() < deadline, f"no {kind} came"
            time.sleep(0.001)
        padding, head_size, payload_size, number = struct.unpack_from("<xBHII", self.segment, self.read)
        assert padding in (0, WHOLE_LINE)
        assert number == list(FRAMES).index(kind) + 1, f"a frame of kind {number} came in place of {kind}"
        frame = self.segment[self.read + 8 : self.read + 8 + head_size + payload_size]
        self.read += 8 + len(frame)
        self.read += -self.read % (32 + padding)
        return frame[4:head_size], frame[head_size:]

    def server_gate(self, index: int) -> int:
        return int(struct.unpack_from("<Q", self.segment, BLOCK_SIZE + GATES_OFFSET + 8 * index)[0])


@unittest.skipUnless("shm" in TRANSPORTS, "BELAY_TEST_TRANSPORTS lacks shm")
class SharedMemory(unittest.TestCase):
    def receive_file(self, channel: socket.socket, note: bytes) -> mmap.mmap:
        received, files, _, _ = socket.recv_fds(channel, 64, 1)
        self.assertEqual(received, note)
        with os.fdopen(files[0], "r+b") as file:
            return mmap.mmap(file.fileno(), 0)

    def shake_hands(self, connection: socket.socket) -> Rings:
        say(connection, "hello", HELLO)
        hear(connection, "hello")
        name = os.urandom(16)
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind("\0belay-{:016x}{:016x}".format(*struct.unpack("<QQ", name)))
            listener.listen()
            say(connection, "propose", struct.pack("<8s16sQQ", b"shm", name, 0, 0))
            self.assertEqual(len(hear(connection, "answer")), 16)  # the address and the value of a probe
            channel = listener.accept()[0]
        self.addCleanup(channel.close)
        channel.settimeout(PATIENCE)
        segment = self.receive_file(channel, NOTE.pack(SEGMENT, 0))
        self.assertEqual(len(segment), 2 * (BLOCK_SIZE + RING_SIZE))

        segment[SLEEP_OFFSET] = 1  # asleep until there are frames
        say(connection, "confirm")
        self.assertEqual(channel.recv(64), NOTE.pack(BELL, 0))
        return Rings(segment, channel)

    def test_scattered_lease_is_reached_through_its_slab(self) -> None:
        with peer_for("pages", "shm").connected("server") as (process, connection):
            rings = self.shake_hands(connection)
            _, token = rings.receive("whole_message")
            rings.send("open", token)

            # The pages are 3 bytes at 16 and 4 bytes at 2, and count from the first byte that is lent.
            self.assertEqual(rings.receive("pages"), (struct.pack("<4Q", 14, 3, 0, 4), b""))
            grant = struct.unpack("<I8sQQII4Q16s", rings.receive("grant")[0])
            has_key_and_is_scattered, read_write = 6, 2
            self.assertEqual(grant[:6], (has_key_and_is_scattered, token[:8], 7, 17, read_write, 2))
            gate, ticket, slab_id, offset, unused = grant[6:]
            self.assertEqual((rings.server_gate(gate), ticket % 4, unused), (ticket, 0, bytes(16)))

            slab = self.receive_file(rings.channel, NOTE.pack(SLAB, slab_id))
            self.assertEqual(slab[offset : offset + 17], b"cdefghijklmnopqrs")
            slab[offset : offset + 17] = b"CDEFghijklmnopQRS"
            rings.send("release", bytes(4) + token[:8])
            self.assertEqual(rings.receive("whole_message")[1], b"released")
            self.assertEqual(rings.server_gate(gate), ticket | GATE_CLOSED)

            rings.send("close", bytes(4))
            rings.receive("close_ack")
            connection.close()
            self.assertEqual(process.wait(PATIENCE), 0)


class Proposals(unittest.TestCase):
    def declined_proposal(self, transport: str) -> bytes:
        if transport not in TRANSPORTS:
            self.skipTest(f"BELAY_TEST_TRANSPORTS lacks {transport}")
        with peer_for("nothing", transport).connected("client") as (process, connection):
            hear(connection, "hello")
            say(connection, "hello", HELLO)
            proposal = hear(connection, "propose")
            say(connection, "decline", b"this is a test")
            self.assertEqual(process.wait(PATIENCE), UNSUPPORTED)
        self.assertEqual(proposal[:8], transport.encode().ljust(8, b"\0"))
        return proposal[8:]

    def expect_introduction(self, transport: str, lanes_pattern: bytes, library_pattern: bytes) -> None:
        proposal = self.declined_proposal(transport)
        introduction = struct.Struct("<QII32s32s")
        cookie, packet_size, has_atomics, lanes, library = introduction.unpack_from(proposal)
        self.assertNotEqual(cookie, 0)
        self.assertEqual(packet_size, 516 << 10)
        self.assertIn(has_atomics, (0, 1))
        self.assertRegex(lanes, b"^" + lanes_pattern + b"\0+$")
        self.assertRegex(library, b"^" + library_pattern + b" [0-9.]+\0+$")
        self.assertGreater(len(proposal), introduction.size)  # the endpoint's address follows

    def test_ucx_introduces_itself(self) -> None:
        self.expect_introduction("ucx", b"TCP", b"UCX")

    def test_ofi_introduces_itself(self) -> None:
        self.expect_introduction("ofi", b"(tcp|net)(;ofi_rxm)?", b"libfabric")

    def test_verbs_describes_a_soft_roce_queue_pair(self) -> None:
        gid, number, first_sequence, *rest = struct.unpack("<16sIIIH6B", self.declined_proposal("verbs"))
        self.assertEqual(gid, ipaddress.IPv6Address(f"::ffff:{HOST}").packed)
        self.assertTrue(0 < number < 1 << 16 and first_sequence < 1 << 24)
        receive_slots, lid, ethernet, roce_v2, reads_accepted, has_atomics = 32, 0, 2, 2, 16, 1
        self.assertIn(mtu := rest[4], (3, 5))  # 1024 or 4096 bytes, as libibverbs counts
        self.assertEqual(rest, [receive_slots, lid, ethernet, roce_v2, mtu, reads_accepted, has_atomics, 0])

    def test_server_declines_a_transport_that_it_does_not_know(self) -> None:
        with peer_for("nothing", "").connected("server") as (_, connection):
            say(connection, "hello", HELLO)
            hear(connection, "hello")
            say(connection, "propose", b"pigeon\0\0")
            self.assertTrue(hear(connection, "decline"))  # the reason


if __name__ == "__main__":
    unittest.main()
