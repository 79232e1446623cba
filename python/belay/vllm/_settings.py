from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .. import kv


@dataclass(frozen=True)
class Settings:
    """What `kv_connector_extra_config` may have."""

    address: str = "0.0.0.0:5700"
    advertise: str | list[str] | None = None
    lifetime: float = 120
    timeout: float = 30
    options: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def read(given: Mapping[str, Any]) -> Settings:
        names = [each.name for each in dataclasses.fields(Settings)]
        if unknown := set(given) - set(names):
            raise ValueError(f"BelayConnector has no setting {min(unknown)!r}, but has {', '.join(names)}")
        settings = Settings(**given)
        for name in ("lifetime", "timeout"):
            if not isinstance(seconds := getattr(settings, name), int | float) or not 0 < seconds < math.inf:
                raise ValueError(
                    f"BelayConnector's {name} must be a positive number of seconds, not {seconds!r}"
                )
        return settings


@dataclass(frozen=True)
class Shape:
    """How a server's cache is cut up. `heads` counts those of all its ranks, and is 1 for MLA."""

    block_size: int
    heads: int
    ranks: int


class Places:
    """Where each rank's engine is. The scheduler writes tickets unasked, so they follow a rule."""

    def __init__(self, settings: Settings, ranks: int, replica: int, default_host: Callable[[], str]) -> None:
        scheme, separator, rest = str(settings.address).rpartition("://")
        self._scheme = scheme + separator
        self._host, _, port = rest.rpartition(":")
        if not port.isdecimal() or not 0 < int(port) <= 65536 - (replica + 1) * ranks:
            raise ValueError(
                f"BelayConnector's address must be HOST:PORT, with a fixed port, not {settings.address!r}"
            )
        self.first_port = int(port) + replica * ranks
        hosts = settings.advertise or (default_host() if self._host in ("0.0.0.0", "[::]") else self._host)
        self.hosts = [hosts] * ranks if isinstance(hosts, str) else list(hosts)
        if len(self.hosts) != ranks:
            raise ValueError(
                f"BelayConnector's advertise must be one host, or one for each of the {ranks} ranks"
            )
        self._options = {"secret": os.environ.get("BELAY_SECRET"), **settings.options}
        # A host that no ticket can name is better found now than by a request.
        self.tickets([kv.new_id()] * ranks)

    def tickets(self, ids: list[str]) -> list[str]:
        hosts = [f"[{host.strip('[]')}]" if host.count(":") > 1 else host for host in self.hosts]
        return [
            kv.ticket(f"{self._scheme}{host}:{self.first_port + rank}", ids[rank])
            for rank, host in enumerate(hosts)
        ]

    def open_engine(self, rank: int) -> kv.Engine:
        return kv.Engine(f"{self._scheme}{self._host}:{self.first_port + rank}", **self._options)
