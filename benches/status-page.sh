#!/usr/bin/env bash
# Times the status page and its search on a server with many filters, and the latency of adds during searches.
#
#     benches/status-page.sh target/release/sepal
#
# FILTER_COUNT sets the number of filters. The script needs `curl`, `redis-cli` and `redis-benchmark`.
set -euo pipefail

filter_count=${FILTER_COUNT:-1000000}
directory=$(mktemp -d)
"$1" --port auto --http-port auto --appendonly no --dir "$directory/data" 2>"$directory/log" &
server_pid=$!
trap 'kill -KILL "$server_pid"; wait 2>/dev/null; rm -r "$directory"' EXIT
timeout 10 sh -c "until grep -q 'ready after' '$directory/log'; do sleep 0.1; done"
port=$(grep -oP 'listening on 127\.0\.0\.1:\K\d+' "$directory/log")
url=http://$(grep -oP 'listening for HTTP on \K127\.0\.0\.1:\d+' "$directory/log")/

# These are the keys that redis-benchmark generates from `user:__rand_int__`.
seq 0 $((filter_count - 1)) | awk '{ printf "BF.ADD user:%012d a\r\n", $1 }' | redis-cli -p "$port" --pipe | tail -1

# Prints the median time of five searches for $1, and the page's summary of the result.
measure_search() {
    local seconds
    seconds=$(for _ in {1..5}; do
        curl --silent --fail --get --data-urlencode "q=$1" --output "$directory/page" --write-out '%{time_total}\n' "$url"
    done | sort -n | sed -n 3p)
    printf '%-20s %s s  %s\n' "${1:-(no search)}" "$seconds" "$(grep -oP '(Found the key|Matching filters|More than|[\d,]+ in all).*' "$directory/page")"
}

measure_adds() {
    echo "BF.ADD $1:"
    redis-benchmark -p "$port" -c 1 -n 100000 -r "$filter_count" --csv BF.ADD user:__rand_int__ a
}

measure_adds "with no search"
for query in user:000000000042 user 00000004242 'user:*99999'; do measure_search "$query"; done
while [[ ! -e $directory/stop ]] && curl --silent --fail --output /dev/null "$url?q=missing"; do :; done &
search_loop_pid=$!
measure_adds "during continuous searches"
touch "$directory/stop"
wait "$search_loop_pid"
timeout 60 sh -c "until curl --silent '$url' | grep -q 'in all'; do sleep 0.1; done"
measure_search ""
