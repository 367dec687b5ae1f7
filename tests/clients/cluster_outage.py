"""Test redis-py with a cluster in which one shard has no primary.

The arguments are a node's port, a key in an available shard, and a key in the shard
without a primary.
"""

import sys

from redis.backoff import NoBackoff
from redis.cluster import RedisCluster
from redis.exceptions import ClusterDownError
from redis.retry import Retry

port, available_key, unavailable_key = sys.argv[1:]
client = RedisCluster("127.0.0.1", int(port), retry=Retry(NoBackoff(), 0))
client.bf().add(available_key, "a")
assert client.bf().exists(available_key, "a") == 1
try:
    client.bf().exists(unavailable_key, "a")
except ClusterDownError:
    pass
else:
    sys.exit(
        f"expected CLUSTERDOWN for {unavailable_key!r}, whose shard has no primary"
    )
