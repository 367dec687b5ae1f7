//! Reads items from files and pipes: plain lists, tables, hosts files, adblock lists and JSON Lines.
//!
//! An item with an unintended byte causes a silent false negative, so ambiguous input is an error that names its
//! line and the flag that resolves the ambiguity. Memory use does not depend on the size of the input.

mod adblock;
mod args;
mod column;
mod compression;
mod detection;
mod file;
mod format;
mod hosts;
mod item;
mod jsonl;
mod lines;
mod plain;
mod preflight;
mod quotes;
mod reader;
mod sink;
mod table;
mod text;

pub(super) use self::args::{FILES_HELP, FormatArgs};
pub(super) use self::compression::decompress;
pub(super) use self::file::InputFile;
pub(super) use self::reader::Input;
pub(super) use self::sink::ItemSink;
