//! The flags that describe the input's format.

use anyhow::{Context, bail};
use clap::{Args, ValueEnum};

use super::column::Column;
use super::format::{Format, InputParser};
use super::item::Strictness;
use super::table::{TableParser, parse_delimiter};

/// The help text of a subcommand's input paths.
pub const FILES_HELP: &str = "Plain, gzip, zstd, xz or bzip2. With none, or -, standard input";

#[derive(Args)]
#[command(next_help_heading = "Input")]
#[expect(clippy::struct_excessive_bools, reason = "each is a command-line flag")]
pub struct FormatArgs {
    /// The format of the input
    #[arg(long)]
    format: Option<FormatName>,
    /// Read JSON Lines, and use this top-level field
    #[arg(long, value_name = "NAME")]
    field: Option<String>,
    /// Read CSV, and use the column with this name, or this number from 1
    #[arg(long, value_parser = Column::parse, conflicts_with_all = ["format", "field"])]
    column: Option<Column>,
    /// Skip the first row, for a column given by number
    #[arg(long, requires = "column")]
    header: bool,
    #[arg(long, value_name = "CHAR", value_parser = parse_delimiter, requires = "column")]
    #[arg(help = "The CSV delimiter, or `tab` [default: detected from the first row]")]
    delimiter: Option<u8>,
    /// Treat quotes in a table as ordinary characters
    #[arg(long, requires = "column")]
    no_quotes: bool,
    /// Skip this many lines at the start of each file, such as a title
    #[arg(long, value_name = "LINES")]
    skip: Option<u64>,
    /// Convert items to lower case
    #[arg(long)]
    lowercase: bool,
    /// Remove spaces around items
    #[arg(long)]
    trim: bool,
    /// Keep ambiguous items unchanged, such as those with spaces around them
    #[arg(long, conflicts_with = "trim")]
    verbatim: bool,
}

/// The values of `--format`.
#[derive(Clone, Copy, ValueEnum)]
enum FormatName {
    /// Each line is one item
    Lines,
    /// Every name in a hosts file
    Hosts,
    /// The domains that an adblock list blocks entirely
    Adblock,
    /// One --field of the JSON object on each line
    Jsonl,
}

impl FormatArgs {
    pub(super) fn create_parser(&self) -> anyhow::Result<InputParser> {
        let strictness = match (self.trim, self.verbatim) {
            (true, _) => Strictness::Trim,
            (_, true) => Strictness::Verbatim,
            _ => Strictness::Strict,
        };
        Ok(InputParser {
            format: self.resolve_format()?,
            strictness,
            lines_to_skip: self.skip.unwrap_or(0),
            converts_to_lowercase: self.lowercase,
            detects_format: false,
        })
    }

    fn resolve_format(&self) -> anyhow::Result<Format> {
        if let Some(column) = &self.column {
            return Ok(Format::Table(TableParser {
                column: column.clone(),
                has_header: self.header,
                delimiter: self.delimiter,
                is_quoting_enabled: !self.no_quotes,
            }));
        }
        // clap does not enforce `requires = "column"` if a flag that conflicts with `--column` is present.
        if self.delimiter.is_some() || self.header || self.no_quotes {
            bail!("--delimiter, --header and --no-quotes apply only to --column");
        }
        Ok(match (self.format, self.field.clone()) {
            (Some(FormatName::Jsonl), field_name) | (None, field_name @ Some(_)) => {
                Format::JsonLines { field_name: field_name.context("--format jsonl requires --field NAME")? }
            }
            (Some(_), Some(_)) => bail!("--field applies only to --format jsonl"),
            (Some(FormatName::Hosts), None) => Format::Hosts,
            (Some(FormatName::Adblock), None) => Format::Adblock,
            (None, None) if !self.verbatim => Format::Unspecified,
            (Some(FormatName::Lines) | None, None) => Format::Lines,
        })
    }
}
