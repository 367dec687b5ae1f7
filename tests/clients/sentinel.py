"""Add items and look them up through redis-py during failovers.

The arguments are a variant, a stop file, and the ports of the Sentinels or of HAProxy.
The script prints a line after each verified add, and ends once the stop file exists.
"""

import sys
import time
from pathlib import Path

from redis import Redis, RedisError
from redis.sentinel import Sentinel

VARIANT, STOP_FILE, *PORT_ARGUMENTS = sys.argv[1:]
PORTS = [int(port) for port in PORT_ARGUMENTS]
OPTIONS = {"db": 3, "password": "secret", "socket_timeout": 1}
PAUSE_SECONDS = 0.02

if VARIANT == "haproxy":
    primary = replica = Redis("127.0.0.1", PORTS[0], **OPTIONS)
else:
    protocol = {"redis-py-resp2": 2, "redis-py-resp3": 3}[VARIANT]
    sentinel = Sentinel(
        [("127.0.0.1", port) for port in PORTS],
        sentinel_kwargs={
            "password": "secret",
            "socket_timeout": 1,
            "protocol": protocol,
        },
        protocol=protocol,
        **OPTIONS,
    )
    primary = sentinel.master_for("shop")
    replica = sentinel.slave_for("shop")

acknowledged_items = []
while not Path(STOP_FILE).exists():
    time.sleep(PAUSE_SECONDS)
    item = f"item-{len(acknowledged_items)}"
    try:
        primary.bf().add(VARIANT, item)
        acknowledged_items.append(item)
        for client in (primary, replica):
            assert all(client.bf().mexists(VARIANT, *acknowledged_items))
    except RedisError as error:
        print(f"retrying after {error!r}", flush=True)
    else:
        print(f"verified {len(acknowledged_items)}", flush=True)
