//! `--format`, `--field` and `--lowercase`, and compressed files and archives.

use std::fs;
use std::io::Read;
use std::process::Command;

use crate::support::blocklists::{ADBLOCK_LIST, HOSTS_FILE};
use crate::support::cli::{CliProcess, create_cli_command, run_with_input};
use crate::support::files::{create_temp_dir, create_temp_file};
use crate::support::item_reader::{ItemReader, compress_gzip};
use crate::support::items::{generate_items, join_lines};
use crate::support::process::capture_output;
use crate::support::server::Server;

const HOST_NAMES: &str = "ads.example\na.example\nb_c.example\nv6.example\nshort.example\nrooted.example\nlocalhost.example\nbare.example\n";

const ADBLOCK_DOMAINS: &str =
    "ads.example\nimportant.example\nanchored.example\nsite.example\nopen.example\ncommented.example\n";
const ADBLOCK_SUMMARY: &str = "Rules skipped, as they do not block a whole domain: 12.";

#[test]
fn a_hosts_file_yields_every_name_except_local_ones() {
    let reader = ItemReader::new();
    let windows = format!("\u{feff}{}", HOSTS_FILE.replace('\n', "\r\n"));
    let latin1_comment = [b"# caf\xe9\n", HOSTS_FILE.as_bytes()].concat();
    for input in [HOSTS_FILE.into(), windows.into_bytes(), latin1_comment, compress_gzip(HOSTS_FILE)] {
        assert_eq!(reader.read_items("--format hosts", input).assert_success(""), HOST_NAMES);
    }
}

#[test]
fn an_adblock_list_yields_whole_domains_and_counts_other_rules() {
    assert_eq!(
        ItemReader::new().read_items("--format adblock", ADBLOCK_LIST).assert_success(ADBLOCK_SUMMARY),
        ADBLOCK_DOMAINS
    );

    let server = Server::start_empty(&[]);
    let file = create_temp_file(ADBLOCK_LIST);
    // The first two commands read the file twice, and must count its rules once.
    for arguments in ["load f", "rebuild f", "load f", "dedupe f"] {
        run_with_input(
            create_cli_command(&server, arguments).args(["--format", "adblock"]).arg(file.path()),
            "",
        )
        .assert_success(ADBLOCK_SUMMARY);
    }
    server.connect().assert_contains_all("f", &ADBLOCK_DOMAINS.lines().map(String::from).collect::<Vec<_>>());
}

#[test]
fn json_lines_yield_strings_unescaped_and_numbers_with_their_digits() {
    let input = r#"{"id":"u1"}
  {"user": {"id": "nested"}, "note": "\"id\":1", "id": "Zo\u00eb \ud83d\ude00\/"}

{"\u0069d": 123456789012345678901234567890}
{"id": -1.50 }
{"id": null}
{"id": ""}
"#;
    let reader = ItemReader::new();
    let expected = "u1\nZoë 😀/\n123456789012345678901234567890\n-1.50\n";
    for flags in ["--format jsonl --field id", "--field id"] {
        assert_eq!(reader.read_items(flags, input).assert_success("Items checked: 4."), expected);
    }
}

#[test]
fn lowercase_applies_to_every_format() {
    let reader = ItemReader::new();
    for (flags, input) in [
        ("", "Ads.EXAMPLE\nÉCOLE.example\n"),
        ("--column Name", "Name,x\nAds.EXAMPLE,1\nÉCOLE.example,2\n"),
        ("--format hosts", "0.0.0.0 Ads.EXAMPLE LOCALHOST ÉCOLE.example\n"),
        ("--format adblock", "||Ads.EXAMPLE^\n||ÉCOLE.example^\n"),
        ("--field Name", "{\"Name\":\"Ads.EXAMPLE\"}\n{\"Name\":\"ÉCOLE.example\"}\n"),
    ] {
        let output = reader.read_items(&format!("--lowercase {flags}"), input).assert_success("");
        assert_eq!(output, "ads.example\nécole.example\n", "{flags}");
    }
    assert_eq!(reader.read_items("--lowercase --verbatim", b"A\xc9\n").stdout, b"a\xc9\n");
}

#[test]
fn a_malformed_record_is_an_error_that_names_its_line() {
    let reader = ItemReader::new();
    for (flags, input, message) in [
        ("--format hosts", "# list\na.example b.example\n", "line 2: \"a.example b.example\" is not a hosts"),
        ("--format hosts", "||a.example^\n", "line 1: \"||a.example^\" is not a hosts entry"),
        ("--format hosts", "0.0.0.0 a.example,b.example\n", "has a comma"),
        ("--format hosts", "0.0.0.0 a.example\u{a0}\n", "has spaces around it"),
        (
            "--field id",
            "{\"id\":1}\n{\"ID\":2}\n",
            "line 2: \"{\\\"ID\\\":2}\" has no top-level field \"id\"",
        ),
        ("--field id", "{\"id\":1}\n{\"id\":2\n", "line 2: \"{\\\"id\\\":2\" is not one JSON object"),
        ("--field id", "{\"id\":1}{\"id\":2}\n", "trailing characters"),
        ("--field id", "[{\"id\":1}]\n", "expected an object"),
        ("--field id", "{\"id\":1,\"id\":2}\n", "occurs twice"),
        ("--field id", "{\"id\":[1]}\n", "expected a string or a number"),
        ("--field id", "{\"id\":\"a\\rb\"}\n", "has a line break"),
        ("--field id", "{\"id\":\"a \"}\n", "has spaces around it"),
        ("--format jsonl", "", "requires --field"),
        ("--format hosts --field id", "", "only to --format jsonl"),
        ("--format hosts --column 1", "", "cannot be used with"),
        ("--format lines --delimiter :", "", "--column"),
    ] {
        reader.read_items(flags, input).assert_failure(message);
    }
}

#[test]
fn every_format_streams_from_a_slow_pipe() {
    let server = Server::start_empty(&[]);
    for (arguments, first_line, second_line) in [
        ("dedupe hosts --format hosts", "0.0.0.0 a\n", "0.0.0.0 b\n"),
        ("dedupe adblock --format adblock", "||a^\r", "||b^\r"),
        ("dedupe json --field id --lowercase", "{\"id\":\"A\"}\n", "{\"id\":\"B\"}\n"),
    ] {
        let mut dedupe = CliProcess::start(&mut create_cli_command(&server, arguments));
        dedupe.write(first_line);
        dedupe.wait_for_output("a\n");
        dedupe.write(second_line);
        dedupe.wait_for_output("a\nb\n");
        dedupe.finish().assert_success("Items read: 2.");
    }
}

#[test]
fn text_that_resembles_a_magic_number_is_read_as_text() {
    let reader = ItemReader::new();
    let mut compressed = Vec::new();
    for text in ["BZh91AY\nPK\n".to_owned(), format!("{}mustard\n", "x".repeat(256))] {
        assert_eq!(reader.read_items("", &text).assert_success(""), text);
    }
    bzip2::read::BzEncoder::new(&b"a\n"[..], bzip2::Compression::fast())
        .read_to_end(&mut compressed)
        .unwrap();
    assert_eq!(reader.read_items("", compressed).assert_success(""), "a\n");
}

#[test]
#[ignore = "needs xz, bzip2, zip and tar"]
fn xz_and_bzip2_are_read_and_archives_are_rejected_by_type() {
    let reader = ItemReader::new();
    let directory = create_temp_dir();
    let text = join_lines(&generate_items("item-", 0..10_000));
    fs::write(directory.path().join("list"), &text).unwrap();
    let script = "xz -k list; bzip2 -k list; zip list.zip list; tar cf list.tar list; gzip -k list.tar; xz -k list.tar";
    capture_output(Command::new("sh").args(["-ec", script]).current_dir(&directory));
    let read_file = |name: &str| fs::read(directory.path().join(name)).unwrap();

    for compressed in ["list.xz", "list.bz2"].map(read_file) {
        assert!(
            reader.read_items("", compressed.repeat(2)).assert_success("") == text.repeat(2),
            "the output differs"
        );
        for length in [compressed.len() / 2, compressed.len() - 1] {
            let output = reader.read_items("", &compressed[..length]).assert_failure("standard input: ");
            assert!(text.starts_with(&output), "a partial item was read");
        }
    }
    for (name, message) in [
        ("list.zip", "is a zip archive"),
        ("list.tar", "is a tar archive"),
        ("list.tar.gz", "is a tar archive"),
        ("list.tar.xz", "is a tar archive"),
    ] {
        for flags in ["", "--column 1", "--verbatim", "--format hosts"] {
            assert_eq!(reader.read_items(flags, read_file(name)).assert_failure(message), "");
        }
    }
}
