"""Seed the fuzzing corpus with valid inputs from tests/data.

A fuzzer cannot generate these inputs itself, because they contain checksums.
docs/storage-format.md defines the offsets that this script uses.
"""

import base64
import json
import struct
import zlib
from pathlib import Path

FUZZ_DIRECTORY = Path(__file__).parent
DATA_DIRECTORY = FUZZ_DIRECTORY.parent / "tests" / "data"
STORAGE_FILES = ["manifest", "snapshot", "log-0000000002"]
STORAGE_FIXTURES = [
    "format-1",
    "format-1-flushed",
    "format-1-cluster",
    "format-2",
    "format-2-kinds",
    "format-2-markers",
]
EXPORT_HEADER_BYTES = 11
EXPORT_FAMILY_OFFSET = 9
# A dump's first chunk starts with a magic number, a version and a possible-loss mark.
DUMP_PREFIX_BYTES = 10
CHECKSUM_BYTES = 4
LAYER_COUNTER_BYTES = 24
MIRROR_FILTER_TAG = 2
MIRROR_CELLS_TAG = 3
MIRROR_CHANGES_TAG = 4
MIRROR_WRITE_CELLS_TAG = 4
FILE_HEADER_BYTES = 32
FRAME_HEADER_BYTES = 32
CREATE_RECORD_TAG = 1
# A Create record has a tag, a database, a key length, an expiry and a filter state.
CREATE_RECORD_FIXED_BYTES = 22
MAX_HEADER_SEED_BYTES = 512
RDB_CHECKSUM_BYTES = 8
SEPAL_MODULE_ID = 0xB1EA5A95F96DAC01


def write_seed(target: str, data: bytes) -> None:
    corpus_directory = FUZZ_DIRECTORY / ".package" / "corpus" / target
    corpus_directory.mkdir(parents=True, exist_ok=True)
    (corpus_directory / f"seed-{zlib.crc32(data):08x}").write_bytes(data)


def prefix_length(data: bytes) -> bytes:
    return struct.pack("<I", len(data)) + data


def parse_frame_payloads(file: bytes) -> list[bytes]:
    payloads = []
    offset = FILE_HEADER_BYTES
    while offset < len(file):
        # The low byte is the frame's kind, and the other 7 bytes are the length.
        length = struct.unpack_from("<Q", file, offset)[0] >> 8
        start = offset + FRAME_HEADER_BYTES
        offset = start + length
        payloads.append(file[start:offset])
    return payloads


def seed_storage_targets() -> None:
    for fixture in STORAGE_FIXTURES:
        files = [
            (DATA_DIRECTORY / fixture / name).read_bytes() for name in STORAGE_FILES
        ]
        write_seed("directory", b"".join(map(prefix_length, files)))
        _, snapshot, log = files
        # The snapshot's last frame is an end frame, which contains no change records.
        payloads = parse_frame_payloads(snapshot)[:-1] + parse_frame_payloads(log)
        for index, payload in enumerate(payloads):
            write_seed("changes", b"".join(payloads[index : index + 4]))
            if payload and payload[0] == CREATE_RECORD_TAG:
                key_length = struct.unpack_from("<I", payload, 2)[0]
                header = payload[CREATE_RECORD_FIXED_BYTES + key_length :]
                write_seed("header", header[:MAX_HEADER_SEED_BYTES])

    backup_file = (DATA_DIRECTORY / "backup-format-2" / "shard-0000").read_bytes()
    absent_files = prefix_length(b"") * len(STORAGE_FILES)
    write_seed("directory", absent_files + prefix_length(backup_file))


def seed_dump_targets() -> None:
    for line in (DATA_DIRECTORY / "dumps.jsonl").read_text().splitlines():
        dump = json.loads(line)
        family = bytes([dump["family"] == "CF"])
        records = [
            struct.pack("<Q", cursor) + prefix_length(base64.b64decode(data))
            for cursor, data in dump["chunks"]
        ]
        write_seed("dump", family + b"".join(records))

        export_file = b"SEPALFLT\x01" + family
        checksum = zlib.crc32(export_file)
        end_record = bytes(12)
        for record in [*records, end_record]:
            checksum = zlib.crc32(record, checksum)
            export_file += record + struct.pack("<I", checksum)
        write_seed("export", export_file)


def parse_export_records(file: bytes) -> list[tuple[int, bytes]]:
    records = []
    offset = EXPORT_HEADER_BYTES
    while True:
        cursor, length = struct.unpack_from("<QI", file, offset)
        if cursor == 0:
            return records
        start = offset + struct.calcsize("<QI")
        records.append((cursor, file[start : start + length]))
        offset = start + length + CHECKSUM_BYTES


def encode_mirror_feed(header: bytes, layers: list[bytes]) -> bytes:
    """Return a full sync, followed by a transaction that rewrites the first layer."""
    messages = [struct.pack("<BQ?", MIRROR_FILTER_TAG, 0, True) + header]
    for index, cells in enumerate(layers):
        fields = struct.pack("<BHQ", MIRROR_CELLS_TAG, index, 0)
        messages.append(fields + prefix_length(cells))
    fields = struct.pack("<BHQ", MIRROR_WRITE_CELLS_TAG, 0, 0)
    change = fields + prefix_length(layers[0])
    messages.append(struct.pack("<BQ", MIRROR_CHANGES_TAG, 1) + prefix_length(change))
    return b"".join(map(prefix_length, messages))


def seed_from_exported_files() -> None:
    paths = (DATA_DIRECTORY / "copies-format-2").glob("*.sepal")
    for path in [*paths, DATA_DIRECTORY / "quotient-format-2.sepal"]:
        file = path.read_bytes()
        write_seed("export", file)
        records = parse_export_records(file)
        dump = [struct.pack("<Q", cursor) + prefix_length(data) for cursor, data in records]
        write_seed("dump", bytes([file[EXPORT_FAMILY_OFFSET]]) + b"".join(dump))

        # These two targets read cells without a checksum, so mutations reach the layers.
        first_chunk, *layer_chunks = [data[:-CHECKSUM_BYTES] for _, data in records]
        if first_chunk.startswith(b"SEPALDMP"):
            header = first_chunk[DUMP_PREFIX_BYTES:]
            layers = [chunk[:-LAYER_COUNTER_BYTES] for chunk in layer_chunks]
            write_seed("header", header + prefix_length(layers[-1]))
            write_seed("changes", encode_mirror_feed(header, layers))


def seed_rdb_target() -> None:
    for path in (DATA_DIRECTORY / "rdb").glob("*.rdb"):
        # A checksum of 0 is not verified, so mutations of the seed stay valid.
        contents = path.read_bytes()[:-RDB_CHECKSUM_BYTES]
        write_seed("rdb", contents + bytes(RDB_CHECKSUM_BYTES))


def seed_restore_target() -> None:
    for line in (DATA_DIRECTORY / "payloads.jsonl").read_text().splitlines():
        payload = base64.b64decode(json.loads(line)["payload"])
        write_seed("restore", payload[:-RDB_CHECKSUM_BYTES] + bytes(RDB_CHECKSUM_BYTES))

    # A value of the module type `sepalfltr` has one string field per chunk of a dump.
    path = DATA_DIRECTORY / "copies-format-2" / "dumps.jsonl"
    for line in path.read_text().splitlines():
        chunks = [base64.b64decode(data) for _, data in json.loads(line)["chunks"]]
        fields = [b"\x05\x80" + struct.pack(">I", len(chunk)) + chunk for chunk in chunks]
        value = b"\x07\x81" + struct.pack(">Q", SEPAL_MODULE_ID) + b"".join(fields) + b"\x00"
        write_seed("restore", value + struct.pack("<H", 9) + bytes(RDB_CHECKSUM_BYTES))


def seed_scanner_target() -> None:
    # The first byte determines the size of the chunks that the scanner receives.
    chunk_size = b"\x05"
    array_request = b"*3\r\n$6\r\nBF.ADD\r\n$1\r\nk\r\n$1\r\na\r\n"
    inline_request = b"ECHO \"a\\x41\" 'b'\r\n"
    write_seed("scanner", chunk_size + array_request * 3 + inline_request)

    # PostgreSQL's replication stream: a header, then the description of a table or an insert.
    wal_data = b"w" + bytes(24)
    column = b"\x01id\x00" + struct.pack(">Ii", 23, -1)
    write_seed("scanner", wal_data + b"R\0\0\0\x01public\0users\0d\0\x01" + column)
    write_seed("scanner", wal_data + b"I\0\0\0\x01N\0\x02nt\0\0\0\x0242")


if __name__ == "__main__":
    seed_storage_targets()
    seed_dump_targets()
    seed_from_exported_files()
    seed_rdb_target()
    seed_restore_target()
    seed_scanner_target()
