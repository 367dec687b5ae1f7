"""The ways to check an id before the database query, so that they can be compared."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from functools import partial

from users import FILTER_KEY, Guard, connect_to_sepal, guard_on_server


class GuardMode(StrEnum):
    NONE = "no guard"
    # Sepal follows the table. In the other modes, the service adds each id.
    SOURCE = "source"
    SERVER = "BF.GUARD"
    MIRROR = "mirror"


@contextmanager
def open_guard(mode: GuardMode, sepal_url: str) -> Iterator[Guard]:
    match mode:
        case GuardMode.NONE:
            yield lambda _: -1
        case GuardMode.SOURCE | GuardMode.SERVER:
            with connect_to_sepal(sepal_url) as sepal:
                yield partial(guard_on_server, sepal)
        case GuardMode.MIRROR:
            # Only this mode needs the package sepal-filter.
            from sepal_filter import Mirror

            with Mirror(sepal_url, FILTER_KEY) as mirror:
                yield mirror.guard
