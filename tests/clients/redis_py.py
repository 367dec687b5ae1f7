"""Test a server with redis-py in RESP2 and RESP3. The argument is the server's port."""

import sys
from collections.abc import Callable

import redis


def get_error_message(action: Callable[[], object]) -> str:
    try:
        action()
    except redis.RedisError as error:
        return str(error)
    raise AssertionError("expected a RedisError, but the action succeeded")


def check_filter_commands(client: redis.Redis) -> None:
    bloom = client.bf()
    assert bloom.reserve("f", 1e-9, 100, expansion=4)
    assert "item exists" in get_error_message(lambda: bloom.reserve("f", 0.01, 100))
    assert bloom.add("f", "a")
    assert bloom.madd("f", "a", "b") == [0, 1]
    assert bloom.insert("f", ["b", "c"], noCreate=True) == [0, 1]
    assert bloom.exists("f", "a")
    assert bloom.mexists("f", "c", "d") == [1, 0]
    assert bloom.card("f") == 3
    info = bloom.info("f")
    # redis-py returns an object in RESP2 and a dict in RESP3.
    assert (info[b"Capacity"] if isinstance(info, dict) else info.capacity) == 100


def check_pipelines(client: redis.Redis) -> None:
    pipeline = client.pipeline()
    pipeline.bf().add("p", "a")
    pipeline.bf().add("p", "a")
    pipeline.expire("p", 100)
    assert pipeline.execute() == [1, 0, 1]

    with client.pipeline() as transaction:
        transaction.watch("p")
        client.delete("p")
        transaction.multi()
        transaction.execute_command("BF.ADD", "p", "b")
        assert "Watched variable changed" in get_error_message(transaction.execute)
    assert not client.exists("p")


def check_scripts(client: redis.Redis) -> None:
    add_items = client.register_script(
        "return redis.call('BF.MADD', KEYS[1], unpack(ARGV))"
    )
    assert add_items(keys=["s"], args=["a", "a"]) == [1, 0]
    client.script_flush()
    assert add_items(keys=["s"], args=["a"]) == [0]


def check_dump_and_load(client: redis.Redis) -> None:
    bloom = client.bf()
    items = range(1000)
    for layout_flags in ([], ["CLASSIC"]):
        client.delete("from", "to")
        client.execute_command("BF.RESERVE", "from", 0.001, 100, *layout_flags)
        bloom.madd("from", *items)
        cursor, chunk = bloom.scandump("from", 0)
        while cursor:
            bloom.loadchunk("to", cursor, chunk)
            cursor, chunk = bloom.scandump("from", cursor)
        assert all(bloom.mexists("to", *items))
        assert bloom.card("to") == bloom.card("from")


def check_command_info(client: redis.Redis) -> None:
    commands = client.command()
    assert len(commands) == client.command_count()
    assert b"request_policy:multi_shard" in commands["del"]["tips"]
    assert len(commands["rename"]["key_specifications"]) == 2


def check_monitor(client: redis.Redis) -> None:
    with client.monitor() as monitor:
        client.eval("return redis.call('BF.EXISTS', 'f', ARGV[1])", 0, 'a "b"')
        # A new connection's handshake precedes the script.
        events = (event for event in monitor.listen() if "EXISTS" in event["command"])
        script, call = next(events), next(events)
    assert (script["client_type"], script["client_address"]) == ("tcp", "127.0.0.1")
    assert (call["client_type"], call["command"]) == ("lua", 'BF.EXISTS f a "b"')
    assert "client|list" in [entry["cmd"] for entry in client.client_list()]


def main() -> None:
    port = int(sys.argv[1])
    for protocol in (2, 3):
        client = redis.Redis(
            "127.0.0.1", port, db=protocol, protocol=protocol, client_name="app"
        )
        assert client.client_info()["name"] == "app"
        for check in (
            check_filter_commands,
            check_pipelines,
            check_scripts,
            check_dump_and_load,
            check_command_info,
            check_monitor,
        ):
            check(client)
        assert set(client.scan_iter()) == {b"f", b"s", b"from", b"to"}


if __name__ == "__main__":
    main()
