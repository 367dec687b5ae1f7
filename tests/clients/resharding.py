"""Add and look up items with redis-py until standard input is closed.

The argument is the port of one node of a cluster whose slots move meanwhile.
"""

import select
import sys

from redis.cluster import RedisCluster

KEYS = [f"py-{index}" for index in range(20)]

client = RedisCluster("127.0.0.1", int(sys.argv[1]))
print("connected", flush=True)
items: list[str] = []
while not select.select([sys.stdin], [], [], 0.01)[0]:
    items.append(f"item-{len(items)}")
    for key in KEYS:
        client.bf().add(key, items[-1])
    pipeline = client.pipeline()
    for key in KEYS:
        pipeline.execute_command("BF.EXISTS", key, items[-1])
    assert pipeline.execute() == [1] * len(KEYS)

for key in KEYS:
    assert client.bf().mexists(key, *items) == [1] * len(items)
print("verified")
