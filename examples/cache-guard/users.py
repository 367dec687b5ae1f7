"""A table of users, guarded by a filter that answers lookups of missing ids.

This is the module to copy. If Sepal follows the table as a source, only the lookup is
needed. Otherwise a row must become visible only after its id is in the filter.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from psycopg_pool import ConnectionPool
from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

FILTER_KEY = "users"
SEPAL_TIMEOUT_SECONDS = 1.0

# Returns 0 if an id is certainly absent, 1 if it may be present, and -1 if that is
# unknown. Use either `guard_on_server` or the `guard` method of a mirror.
Guard = Callable[[int], int]


def connect_to_sepal(url: str) -> Redis:
    """Use a short timeout and no retries, because lookups fall back to the database."""
    return Redis.from_url(
        url,
        socket_connect_timeout=SEPAL_TIMEOUT_SECONDS,
        socket_timeout=SEPAL_TIMEOUT_SECONDS,
        retry=Retry(NoBackoff(), retries=0),
    )


def execute_filter_command(sepal: Redis, command: str, user_id: int) -> Any:
    # An int is encoded as psql prints it, so a request for "007" finds row 7.
    return sepal.execute_command(command, FILTER_KEY, user_id)  # type: ignore[no-untyped-call]


def guard_on_server(sepal: Redis, user_id: int) -> int:
    try:
        [reply] = execute_filter_command(sepal, "BF.GUARD", user_id)
    except RedisError:
        return -1
    return int(reply)


@dataclass(frozen=True)
class LookupResult:
    name: str | None
    answered_by: Literal["sepal", "postgresql"]


@dataclass(frozen=True)
class UserRepository:
    database: ConnectionPool
    # The server that receives each new id, or None if Sepal follows the table.
    sepal: Redis | None
    guard: Guard

    def create_user(self, name: str) -> int:
        """Insert a user and return the id. A RedisError rolls back the insert."""
        with self.database.connection() as connection, connection.transaction():
            [(user_id,)] = connection.execute(
                "insert into users (name) values (%s) returning id", [name]
            )
            if self.sepal is not None:
                # BF.ADD must follow the insert, whose table lock makes a rebuild
                # wait for this transaction.
                execute_filter_command(self.sepal, "BF.ADD", user_id)
        return int(user_id)

    def find_user(self, user_id: int) -> LookupResult:
        # Only 0 is definitive. 1 and -1 require a query.
        if self.guard(user_id) == 0:
            return LookupResult(None, "sepal")
        with self.database.connection() as connection:
            row = connection.execute(
                "select name from users where id = %s", [user_id]
            ).fetchone()
        return LookupResult(row[0] if row else None, "postgresql")
