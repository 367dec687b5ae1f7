from collections.abc import Iterable
from os import PathLike
from typing import Literal, Self, TypeAlias, final

__all__ = ["Filter", "FilterError", "Mirror", "MirrorError", "MirrorStatus"]

# A str is encoded as UTF-8 and an int in decimal, as redis-py sends them.
_Item: TypeAlias = str | bytes | bytearray | memoryview | int
_Path: TypeAlias = str | PathLike[str]
_Answer: TypeAlias = Literal[-1, 0, 1]
_Kind: TypeAlias = Literal[
    "plain", "classic", "counting", "deletable", "window", "cuckoo"
]
_State: TypeAlias = Literal[
    "connecting", "syncing", "missing_key", "unsealed", "unconfirmed", "ready", "closed"
]

class FilterError(Exception):
    """A filter rejected an operation, or its file is invalid."""

class MirrorError(Exception):
    """A mirror is not ready. The message gives the reason."""

@final
class Filter:
    """A Bloom or cuckoo filter in this process, whose error rate is an upper bound."""

    def __new__(
        cls,
        capacity: int,
        error_rate: float = 0.01,
        *,
        kind: _Kind | None = None,
        window: int | None = None,
        expansion: int | None = None,
        seed: _Item | None = None,
    ) -> Self:
        """Create a filter that holds `capacity` items before it first grows.

        With `window`, an item expires that many seconds after its last add. With an
        `expansion` of 0, the filter never grows. The default `seed` is random.
        """

    @staticmethod
    def read(path: _Path) -> Filter:
        """Read a file that `write`, `sepal build` or `sepal export` wrote."""

    def write(self, path: _Path) -> None:
        """Create or atomically replace a file in the format of `sepal export`."""

    def add(self, item: _Item, /) -> bool:
        """Add an item. Return False if it already appeared present.

        A cuckoo filter always returns True. Raise FilterError if the filter is full.
        """

    def add_many(self, items: Iterable[_Item], /) -> list[bool]:
        """Call `add` for each item. If an item has an invalid type, add none."""

    def might_contain(self, item: _Item, /) -> bool:
        """Return False only if the item is certainly absent."""

    def might_contain_many(self, items: Iterable[_Item], /) -> list[bool]:
        """Call `might_contain` for each item."""

    def remove(self, item: _Item, /) -> bool:
        """Undo one add to a counting, deletable or cuckoo filter, if that is possible.

        Removing an item that was never added can remove another item.
        """

    def enable_scaling(
        self, error_rate: float, *, expansion: int | None = None
    ) -> None:
        """Let a filter with an `expansion` of 0 grow, at the higher `error_rate`.

        Raise FilterError if the filter already grows or an argument is out of range.
        If `error_rate` is too low, the message has the lowest allowed rate.
        """

    def free_expired(self) -> None:
        """Free the memory of a window filter's expired items, as each add also does."""

    def __contains__(self, item: _Item, /) -> bool: ...
    @property
    def kind(self) -> _Kind | Literal["classic-cuckoo"]: ...
    @property
    def capacity(self) -> int:
        """The number of items at which the filter next grows, or is full."""

    @property
    def error_rate(self) -> float: ...
    @property
    def item_count(self) -> int: ...
    @property
    def byte_count(self) -> int:
        """The memory that the filter occupies."""

@final
class Mirror:
    """A read-only copy of a server's filter, which a background thread keeps current."""

    def __new__(
        cls,
        url: str,
        key: _Item,
        *,
        max_staleness: float | None = None,
        max_bytes: int | None = None,
        timeout: float | None = None,
        tls_ca_cert_file: _Path | None = None,
        tls_cert_file: _Path | None = None,
        tls_key_file: _Path | None = None,
    ) -> Self:
        """Start mirroring `key`, and return without waiting for the server.

        With `max_staleness`, the mirror holds no lease, and may lack the adds of that
        many seconds. `max_bytes` limits the filter's size, to 4 GiB by default.
        `timeout` is the wait for a connection or a reply, 5 seconds by default.
        """

    def guard(self, item: _Item, /) -> _Answer:
        """Return 0 if the item is absent, 1 if it may be present, or -1 if unknown."""

    def guard_many(self, items: Iterable[_Item], /) -> list[_Answer]:
        """Call `guard` for each item."""

    def might_contain(self, item: _Item, /) -> bool:
        """Return False only where `guard` returns 0."""

    def wait_until_ready(self, timeout: float = 30.0) -> None:
        """Wait until lookups can answer, for at most `timeout` seconds.

        Raise MirrorError with the reason if they cannot. The mirror keeps trying.
        """

    @property
    def status(self) -> MirrorStatus: ...
    def close(self) -> None:
        """Release the lease and free the copy. Lookups then return -1."""

    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class MirrorStatus:
    """A mirror's state and counters at one moment."""

    @property
    def state(self) -> _State:
        """Lookups return -1 in every state but "ready"."""

    @property
    def last_error(self) -> str | None:
        """The latest failure of a connection, even if the mirror has recovered."""

    @property
    def byte_count(self) -> int:
        """The size of the copy."""

    @property
    def sync_count(self) -> int:
        """The number of completed full syncs."""

    @property
    def resume_count(self) -> int:
        """The number of reconnections that needed only the missed changes."""
