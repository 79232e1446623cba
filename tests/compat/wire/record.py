"""Records the transcripts, by relaying between two of a release's peers.

usage: record.py PEER DIRECTORY
"""

import itertools
import select
import socket
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

from peer import MAGIC, PATIENCE, Peer, read_record
from transcript import ROLES

# In the order of their numbers, from 1. A field is NAME:SIZE, and the last takes the rest if it has no size.
STEPS = {
    "hello": "nonce:32 has_secret:8 max_message_size:8 initial_credit:8 peer_timeout_ns:8",
    "proof": "proof:32",
    "propose": "transport:8 socket_name:16 probe_address:8 probe_value:8",
    "answer": "",
    "decline": "wording",
    "confirm": "wording",
    "refusal": "errc:4 wording",
    "insist": "transport",
}
CREDIT = "lane:2 closing:2 amount:8"
ABOUT_LEASE = "flags:4 lease:8"
FRAMES = {
    "message": "unused:4 tag:8 size:8",
    "message_part": "",
    **dict.fromkeys(("credit", "need", "no_credit", "reclaim", "waive"), CREDIT),
    "write": "flags:4 lease:8 notification:4 unused:4 ranges",
    "read": ABOUT_LEASE + " ranges",
    "atomic": "verb:4 lease:8 offset:8 operand:8 desired:8",
    "notify_target": ABOUT_LEASE,
    "open": "lease:8 rest_of_token:8",
    "request_region": "access:2 path:2 size:8 lifetime_ns:8",
    "hand_back": ABOUT_LEASE,
    "reply": "status:4 value:8 wording",
    "read_data": "",
    "pages": "ranges",
    "grant": "flags:4 lease:8 size:8 exposed_size:8 access:4 misalignment:4 key:48",
    "recall": ABOUT_LEASE,
    "release": ABOUT_LEASE,
    "close": "flags:4",
    "close_ack": "flags:4",
    "whole_message": "unused:4 tag:8",
}
RPC_TAGS_WITH_WORDING = (0xB202, 0xB203)

Fields = list[tuple[str, bytes]]


def split(layout: str, data: bytes) -> Fields:
    fields: Fields = []
    for name, _, size in (entry.partition(":") for entry in layout.split()):
        if name == "ranges":
            return fields + split("range_offset:8 range_size:8 " * (len(data) // 16), data)
        value = data[: int(size)] if size else data
        data = data[len(value) :]
        if value:
            fields.append((name, value))
    assert not data, f"{data.hex()} is left over after {layout}"
    return fields


def dissect(record: bytes) -> tuple[str, Fields]:
    if record.startswith(MAGIC):
        name = list(STEPS)[record[12] - 1]
        return name, split(f"magic:6 version:2 length:4 step:4 {STEPS[name]}", record)
    name = list(FRAMES)[record[8] - 1]
    head_end = 8 + struct.unpack_from("<I", record)[0]
    fields = split(f"head_length:4 payload_length:4 kind:4 {FRAMES[name]}", record[:head_end])
    is_failure = int.from_bytes(dict(fields).get("tag", b""), "little") >> 48 in RPC_TAGS_WITH_WORDING
    return name, fields + split("errc:2 effect:2 wording" if is_failure else "payload", record[head_end:])


def spell(data: bytes, placeholders: dict[bytes, str]) -> list[str]:
    for value, name in placeholders.items():
        before, found, after = data.partition(value)
        if found:
            return [*spell(before, placeholders), f"<{name}:{len(value)}>", *spell(after, placeholders)]
    words = [""]
    for byte, run in itertools.groupby(data):
        count = len(list(run))
        if count > 16:
            words += [f"{byte:02x}*{count}", ""]
        else:
            words[-1] += f"{byte:02x}" * count
    return [word for word in words if word]


def meaning(name: str, value: bytes) -> str:
    if name in ("magic", "transport", "wording", "payload"):
        text = value.rstrip(b"\0").decode("latin-1")
        return f' "{text}"' if text and text.isascii() and text.isprintable() else ""
    number = int.from_bytes(value, "little")
    return "" if len(value) > 8 else f" {number:#x}" if name in ("tag", "notification") else f" {number}"


def find_placeholders(records: list[tuple[str, str, Fields]]) -> dict[bytes, str]:
    placeholders: dict[bytes, str] = {}
    leases = itertools.count(1)
    for sender, _, fields in records:
        for name, value in fields:
            if name == "lease" and value not in placeholders:
                placeholders[value] = f"lease{next(leases)}"
            elif name == "rest_of_token":
                placeholders[value] = "rest_of_" + placeholders[dict(fields)["lease"]]
            elif name == "nonce":
                placeholders[value] = f"{sender}_nonce"
            elif name in ("proof", "socket_name", "probe_address", "probe_value"):
                placeholders[value] = name
    return placeholders


def annotate(relayed: list[tuple[str, bytes]]) -> Iterator[str]:
    records = [(sender, *dissect(record)) for sender, record in relayed]
    placeholders = find_placeholders(records)
    for sender, kind, fields in records:
        yield f"\n{sender} sends {kind}"
        names = [name for name, _ in fields]
        length = "length" if "step" in names else "payload_length" if "tag" in names else "head_length"
        for name, value in fields:
            is_free = "wording" in names and name in ("wording", length)
            words = "~" + value.hex() if is_free else " ".join(spell(value, placeholders))
            yield f"    {words:<20}  # {name.replace('_', ' ')}{'' if '<' in words else meaning(name, value)}"


def relay(ends: dict[socket.socket, str]) -> list[tuple[str, bytes]]:
    """Passes records on until an end hangs up."""
    relayed: list[tuple[str, bytes]] = []
    while True:
        source = select.select(list(ends), [], [], PATIENCE)[0][0]
        if not (record := read_record(source)):
            return relayed
        relayed.append((ends[source], record))
        next(end for end in ends if end is not source).sendall(record)


def record_transcript(path: Path, client: Peer, server: Peer) -> None:
    with client.connected("client") as (caller, to_client), server.connected("server") as (callee, to_server):
        relayed = relay({to_client: "client", to_server: "server"})
        to_client.close()
        to_server.close()
        status = caller.wait(PATIENCE)
        exits = (status, callee.wait(PATIENCE) if status == 0 else "never")  # a listener waits for the next
    lines = ["# Recorded from the binaries of Belay 0.1. ../../README.md explains the notation."] + [
        f"{role} runs scenario={peer.scenario} transport={peer.transport} secret={peer.secret} exit={end}"
        for role, peer, end in zip(ROLES, (client, server), exits, strict=True)
    ]
    path.write_text("\n".join([*lines, *annotate(relayed), ""]), encoding="utf-8")


def main(program: str, directory: str) -> None:
    plain, secret = Peer(program, "nothing"), Peer(program, "nothing", secret="shared")
    pairs = {
        "secret": (secret, secret),
        "wrong_secret": (Peer(program, "nothing", secret="wrong"), secret),
        "wrong_transport": (Peer(program, "nothing", transport="shm"), plain),
    }
    for scenario in ("messages", "leases", "pages", "atomics", "offers", "credit", "calls", "stream"):
        pairs[scenario] = (Peer(program, scenario), Peer(program, scenario))
    for name, (client, server) in pairs.items():
        record_transcript(Path(directory, f"{name}.txt"), client, server)


if __name__ == "__main__":
    main(*sys.argv[1:])
