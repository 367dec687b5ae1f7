"""Test a cluster with redis-py. The argument is the port of one node."""

import sys

from redis.cluster import LoadBalancingStrategy, RedisCluster

PORT = int(sys.argv[1])
KEYS = [f"py-{index}" for index in range(20)]

for protocol in (2, 3):
    client = RedisCluster("127.0.0.1", PORT, protocol=protocol)
    assert (len(client.get_primaries()), len(client.get_replicas())) == (3, 3)
    for key in KEYS:
        assert client.bf().madd(key, "a", "a") == [1, 0]
        assert client.cf().add(f"cuckoo-{key}", "a")

    pipeline = client.pipeline()
    for key in KEYS:
        pipeline.execute_command("BF.EXISTS", key, "a")
    assert pipeline.execute() == [1] * len(KEYS)

    transaction = client.pipeline(transaction=True)
    transaction.execute_command("BF.ADD", "{t}1", "a")
    transaction.execute_command("BF.ADD", "{t}2", "b")
    assert transaction.execute() == [1, 1]
    assert client.execute_command("BF.UNIONSTORE", "{t}3", "{t}1", "{t}2") == 2
    assert client.eval("return redis.call('BF.EXISTS', KEYS[1], 'b')", 1, "{t}3") == 1
    assert sorted(client.scan_iter("py-*")) == sorted(key.encode() for key in KEYS)

    strategy = LoadBalancingStrategy.ROUND_ROBIN_REPLICAS
    replica_client = RedisCluster(
        "127.0.0.1",
        PORT,
        protocol=protocol,
        load_balancing_strategy=strategy,
    )
    assert all(
        replica_client.exists(key) and replica_client.bf().exists(key, "a")
        for key in KEYS
    )
    client.flushall()
    assert client.dbsize(target_nodes=RedisCluster.ALL_NODES) == 0
