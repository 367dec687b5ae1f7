"""Check a filter's false negatives and false-positive rate against a word list."""

import argparse
import sys
from pathlib import Path

import redis

BATCH_SIZE = 1000


def count_present(client: redis.Redis, key: str, items: list[str]) -> int:
    bloom = client.bf()
    batches = (
        items[start : start + BATCH_SIZE] for start in range(0, len(items), BATCH_SIZE)
    )
    return sum(sum(bloom.mexists(key, *batch)) for batch in batches)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("key")
    parser.add_argument("word_file", type=Path, help="one item per line")
    parser.add_argument("max_error_rate", type=float)
    parser.add_argument("--suffix", default="", help="appended to every item")
    args = parser.parse_args()

    words = args.word_file.read_text(encoding="utf-8").splitlines()
    # Reversed words that are not in the list serve as the absent items.
    absent_words = sorted({word[::-1] for word in words} - set(words))
    words = [word + args.suffix for word in words]
    absent_words = [word + args.suffix for word in absent_words]
    client = redis.Redis(host="127.0.0.1", port=args.port)
    present_count = count_present(client, args.key, words)
    false_positive_count = count_present(client, args.key, absent_words)
    error_rate = false_positive_count / len(absent_words)
    bits_per_item = 8 * client.bf().info(args.key).size / len(words)

    print(
        f"words present: {present_count:,} of {len(words):,}, at {bits_per_item:.2f} bits each"
    )
    print(
        f"false positives: {false_positive_count:,} of {len(absent_words):,} ({error_rate:.3%})"
    )
    return 0 if present_count == len(words) and error_rate <= args.max_error_rate else 1


if __name__ == "__main__":
    sys.exit(main())
