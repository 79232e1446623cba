"""Reads a transcript, and encodes or matches its records. ../README.md explains the notation."""

import hmac
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

ROLES = ("client", "server")


@dataclass
class Record:
    """One handshake message or frame."""

    sender: str
    name: str
    line: int
    words: list[tuple[str, str]] = field(default_factory=list)  # each with its line's comment


@dataclass
class Transcript:
    settings: dict[str, dict[str, str]]  # by role
    records: list[Record]


def read_transcript(path: Path) -> Transcript:
    transcript = Transcript({}, [])
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        text, _, comment = line.partition("#")
        words = text.split()
        if not words:
            continue
        if line.startswith(" "):
            transcript.records[-1].words += [(word, comment.strip()) for word in words]
        elif words[1] == "runs":
            transcript.settings[words[0]] = dict(word.split("=") for word in words[2:])
        else:
            transcript.records.append(Record(words[0], words[2], number))
    return transcript


def literal(word: str) -> bytes:
    digits, _, count = word.lstrip("~").partition("*")
    return bytes.fromhex(digits) * int(count or 1)


def without_tail(hello: bytes) -> bytes:
    """What a reader of version 1 sees of a hello, since it ignores any bytes after the fields."""
    body = hello[12:80]
    return hello[:8] + len(body).to_bytes(4, "little") + body


class Playback:
    """The values that one run gives to a transcript's placeholders."""

    def __init__(self, transcript: Transcript) -> None:
        self.settings = transcript.settings
        self.values: dict[str, bytes] = {}
        self.hellos = b""

    def encode(self, record: Record) -> bytes:
        data = b"".join(self.bytes_of(word, record, None) for word, _ in record.words)
        self.remember_hello(record, data)
        return data

    def difference(self, record: Record, data: bytes) -> str | None:
        """What is wrong with `data` as this record, if anything is."""
        if record.name == "hello":
            data = without_tail(data)
        rest = data
        for index, (word, comment) in enumerate(record.words, 1):
            expected = self.bytes_of(word, record, rest)
            if word.startswith("~"):
                expected = rest if index == len(record.words) else rest[: len(expected)]
            if not rest.startswith(expected):
                return f"expected {expected[:32].hex()} ({comment}), got {rest[: len(expected)][:32].hex()}"
            rest = rest[len(expected) :]
        self.remember_hello(record, data)
        return f"{len(rest)} bytes too many" if rest else None

    def bytes_of(self, word: str, record: Record, received: bytes | None) -> bytes:
        placeholder = re.fullmatch(r"<(\w+):(\d+)>", word)
        if not placeholder:
            return literal(word)
        name, size = placeholder[1], int(placeholder[2])
        if name == "proof":
            version_and_role = bytes([1, 0, ROLES.index(record.sender) + 1])
            secret = self.settings[record.sender]["secret"].encode()
            return hmac.digest(secret, version_and_role + self.hellos, "sha256")
        first_value = os.urandom(size) if received is None else received[:size].ljust(size, b"\0")
        return self.values.setdefault(name, first_value)

    def remember_hello(self, record: Record, data: bytes) -> None:
        if record.name == "hello":
            self.hellos += data[16:]
