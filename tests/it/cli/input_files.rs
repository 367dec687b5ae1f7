//! Input files in any common encoding yield the same items, or an error that names the line.

use crate::support::cli::{CliProcess, create_cli_command};
use crate::support::files::{create_temp_dir, create_temp_file};
use crate::support::item_reader::{ItemReader, compress_gzip};
use crate::support::items::{generate_items, join_lines};

fn compress_zstd(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    zstd::encode_all(bytes.as_ref(), 1).unwrap()
}

fn encode_utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn a_list_yields_the_same_items_in_every_encoding() {
    let reader = ItemReader::new();
    let clean = "a\nZoë\nb c\n";
    let windows = "\u{feff}a\r\nZoë\r\nb c\r\n";
    for (description, bytes) in [
        ("clean", clean.into()),
        ("no last line end", "a\nZoë\nb c".into()),
        ("Windows", windows.into()),
        ("old Mac", "a\rZoë\rb c\r".into()),
        ("blank lines", "\n\na\n \t\nZoë\n\r\nb c\n\n".into()),
        ("joined files", "\u{feff}a\n\u{feff}Zoë\nb c\n".into()),
        ("UTF-16LE", encode_utf16(windows, u16::to_le_bytes)),
        ("UTF-16BE", encode_utf16(windows, u16::to_be_bytes)),
        ("gzip members", [compress_gzip("a\nZo"), compress_gzip("ë\nb c\n")].concat()),
        ("zstd frames", [compress_zstd("a\nZo"), compress_zstd("ë\nb c\n")].concat()),
        ("pzstd", [b"\x50\x2a\x4d\x18\0\0\0\0".to_vec(), compress_zstd(clean)].concat()),
        ("UTF-16 in gzip", compress_gzip(encode_utf16(windows, u16::to_le_bytes))),
    ] {
        assert_eq!(reader.read_items("", bytes).assert_success("Items checked: 3."), clean, "{description}");
    }
}

#[test]
fn a_table_yields_the_same_items_in_every_dialect() {
    let reader = ItemReader::new();
    for (flags, table) in [
        ("--column name", "id,name\n1,a\n2,\"b,c\"\n"),
        ("--column name", "\u{feff}name;id\r\na;1\r\nb,c;2"),
        ("--column name", "id\t Name \n1\ta\n2\tb,c\n"),
        ("--column name", "\"id\";\"x,y\";\"name\"\n1;2;\"a\"\n3;4;\"b,c\"\n"),
        ("--column name", "price, net;name\n1,5;a\n2,5;b,c\n"),
        ("--column name", "sep=|\nid|name\n1|a\n2|b,c\n"),
        ("--column name", "\n;\nid;name\n\n1;a\n;\n2;\n3;b,c\n;\n"),
        ("--column name", "id;name\n1;a;\n2;b,c;\n"),
        ("--column name --no-quotes", "title\tname\n\"Heroes\ta\n12\" single\tb,c\n"),
        ("--column name", "note,name\n\"two\r\n\"\"lines\"\"\",a\n,\"b,c\"\n"),
        ("--column name --trim", "id; name\n1; a\n2; b,c \n"),
        ("--column name --skip 2", "Report, 2024\r\n\"\r\n\r\nid;name\r\n1;a\r\n2;b,c\r\n"),
        ("--skip 1", "name\na\nb,c\n"),
        ("--column 2 --header", "id;name\n1;a\n2;b,c\n"),
        ("--column 2 --delimiter :", "1,5:a\n2:b,c\n"),
        ("--column 1", "\"a\"\n\"b,c\"\n"),
    ] {
        assert_eq!(reader.read_items(flags, table).assert_success(""), "a\nb,c\n", "{table:?}");
    }
}

#[test]
fn ambiguous_input_is_an_error_that_names_the_line_and_the_cause() {
    let reader = ItemReader::new();
    let long_line = format!("a\n{}\n", "x".repeat(2 << 20));
    let unclosed_quote = format!("id\n\"{}", "x\n".repeat(1 << 20));
    for (flags, input, message) in [
        ("", &b"a\r\n\r\nb \r\n"[..], "standard input: line 3: \"b \" has spaces around it"),
        ("", "a\n\u{a0}b\n".as_bytes(), "has spaces around it"),
        ("", b"a\nZo\xeb\n", "line 2: \"Zo\u{fffd}\" is not UTF-8"),
        ("", b"a\0\n\0", "line 1: \"a\\0\" has a zero byte"),
        ("", b"a\nb\x1a", "line 2: \"b\\u{1a}\" has a control character"),
        ("", b"\"a\"\n", "line 1: \"\\\"a\\\"\" is in quotes"),
        ("", long_line.as_bytes(), "line 2: it is longer than"),
        ("--column b", b"Title\na,b\n", "line 1: no column is named \"b\""),
        ("--column a --skip 1", b"Title\na\n1001.0\n", "line 3: \"1001.0\" looks like a whole number"),
        ("--column a", b"a;b\n1,23457E+11;x\n", "line 2: \"1,23457E+11\" looks like a whole number"),
        ("--skip 2", b"a \n\nb \n", "line 3: \"b \""),
        ("--column a", b"a,a\n", "line 1: several columns"),
        ("--column b", b"\r\na,b\r\n\"x\r\ny\",2\r\n\r\n3\r\n", "line 6: it ends before column 2"),
        ("--column b", b"a,b\n1,5,x\n", "line 2: it has 3 fields"),
        ("--column b", b"a,b,c\n1,x,\nSmith,John,x,\n", "line 3: it has 4 fields and a row above has 3"),
        ("--column b", b"a,b,c\nSmith,John,x,\n1,x,\n", "line 3: it has 3 fields and a row above has 4"),
        (
            "--column a",
            b"a\tb\n1\tx\n2\t\"Heroes\n3\tLow\n4\t12\" single\n",
            "line 3: text follows the quote",
        ),
        ("--column a", b"a,b\n\n1,\"x\n2,y\n", "line 3: a quote is never closed"),
        ("--column a", b"a\n\"x\ny\"\n", "line 2: \"x\\ny\" has a line break"),
        ("--column id", unclosed_quote.as_bytes(), "line 2: the row is longer than"),
        ("--column 1", b"Title\n1;a\n", "line 2: \"1;a\" seems to have a delimiter"),
        ("--column 1", b"1,5;a\n", "line 1: both ',' and ';' could be the delimiter"),
    ] {
        reader.read_items(flags, input).assert_failure(message);
    }
}

#[test]
fn flags_resolve_ambiguous_input() {
    let reader = ItemReader::new();
    assert_eq!(reader.read_items("--trim", " a\t\n\u{a0}b\u{200b}\n").assert_success(""), "a\nb\n");
    assert_eq!(reader.read_items("--column 1 --verbatim", "1.0\n").assert_success(""), "1.0\n");
    let unusual_input = b" a \n\"b\"\n\xeb\0\n \n";
    assert_eq!(reader.read_items("--verbatim", unusual_input).stdout, unusual_input);
}

#[test]
fn items_that_span_reads_are_not_split() {
    let reader = ItemReader::new();
    let mut all_items = generate_items("item-", 0..100_000);
    all_items.insert(50_000, "x".repeat(600_000));
    let file = create_temp_file(join_lines(&all_items).replace('\n', "\r\n"));
    for flags in ["", "--column 1"] {
        let output = reader.read_items(&format!("{flags} {}", file.path().display()), "").assert_success("");
        assert!(output == join_lines(&all_items), "{flags}");
    }
}

#[test]
fn a_truncated_archive_is_an_error() {
    let reader = ItemReader::new();
    let text = join_lines(&generate_items("item-", 0..10_000));
    for archive in [compress_gzip(&text), compress_zstd(&text)] {
        for flags in ["", "--column 1"] {
            let output =
                reader.read_items(flags, &archive[..archive.len() / 2]).assert_failure("standard input: ");
            assert!(text.starts_with(&output), "a partial item was read");
        }
    }
}

#[test]
fn each_file_is_parsed_independently_and_in_order() {
    let reader = ItemReader::new();
    let first = create_temp_file("x,id\n1,a");
    let last = create_temp_file(compress_gzip("id;x\nc;1\n"));
    let flags = format!("--column id {} - {}", first.path().display(), last.path().display());
    assert_eq!(reader.read_items(&flags, "id\nb").assert_success(""), "a\nb\nc\n");
    assert_eq!(reader.read_items("- missing.txt", "a\n").assert_failure("cannot read missing.txt"), "");
}

#[test]
fn a_file_that_is_truncated_while_being_read_is_an_error() {
    let reader = ItemReader::new();
    let file = create_temp_file("b\nc\n");
    let mut check =
        CliProcess::start(create_cli_command(&reader.0, "check empty --absent -").arg(file.path()));
    check.write("a\n");
    check.wait_for_output("a\n");
    std::fs::write(&file, "b\n").unwrap();
    check.finish().assert_failure("it became shorter");
}

#[test]
fn a_csv_file_is_not_parsed_as_a_list() {
    let reader = ItemReader::new();
    let dir = create_temp_dir();
    let path = dir.path().join("users.CSV");
    std::fs::write(&path, "id,name\n").unwrap();
    reader.read_items(&path.display().to_string(), "").assert_failure("choose a column with --column");
    assert_eq!(
        reader.read_items(&format!("--format lines {}", path.display()), "").assert_success(""),
        "id,name\n"
    );
}
