#!/usr/bin/env bash
# Measures the requests and bytes per second that an idle cluster exchanges with etcd.
#
#     benches/etcd-load.sh target/release/sepal 8 32
#
# Each number is a count of nodes, which form shards of two. The script needs `etcd` and `curl`, and listens on
# 127.0.0.1 from port BASE_PORT on.
set -euo pipefail

sepal=$1
shift
base_port=${BASE_PORT:-7400}
duration_seconds=20
export SEPAL_ETCD=http://127.0.0.1:$base_port

# Prints etcd's totals of requests, sent bytes and received bytes.
read_totals() {
    curl -sf "$SEPAL_ETCD/metrics" | awk '
        /^grpc_server_started_total/ { requests += $NF }
        /^etcd_network_client_grpc_sent_bytes_total/ { sent = $NF }
        /^etcd_network_client_grpc_received_bytes_total/ { received = $NF }
        END { printf "%d %d %d\n", requests, sent, received }'
}

# Prints the table row for a cluster of $1 nodes.
measure_cluster() (
    directory=$(mktemp -d)
    trap 'exec 2> /dev/null; jobs -p | xargs kill -KILL; wait; rm -r "$directory"' EXIT
    etcd --data-dir "$directory/etcd" --listen-client-urls "$SEPAL_ETCD" --advertise-client-urls "$SEPAL_ETCD" \
        --listen-peer-urls "http://127.0.0.1:$((base_port + 1))" &> "$directory/etcd.log" &
    etcd_pid=$!
    until grep -qs 'ready to serve' "$directory/etcd.log"; do
        kill -0 $etcd_pid
        sleep 0.2
    done
    for port in $(seq $((base_port + 2)) $((base_port + 1 + $1))); do
        "$sepal" --port "$port" --advertise "127.0.0.1:$port" --threads 1 --dir "$directory/$port" &> /dev/null &
    done
    "$sepal" cluster init --shards $(($1 / 2)) --replicas 1 > /dev/null
    # The nodes still update their shards' records just after they are in sync.
    sleep 3
    before=$(read_totals)
    sleep $duration_seconds
    echo "$1 $before $(read_totals)" | awk -v seconds=$duration_seconds \
        '{ printf "| %d | %d | %d | %d |\n", $1, ($5 - $2) / seconds, ($6 - $3) / seconds, ($7 - $4) / seconds }'
)

echo "| Nodes | Requests per second | Bytes sent by etcd per second | Bytes received by etcd per second |"
echo "|--:|--:|--:|--:|"
for node_count in "$@"; do
    measure_cluster "$node_count"
done
