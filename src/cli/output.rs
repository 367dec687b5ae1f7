//! Terminal output. Items go to standard output, and messages and progress bars go to standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Prints a line to standard error. Unlike `eprintln!`, it does not panic if the stream is closed.
pub(super) fn print_message(message: impl Display) {
    let _ = writeln!(io::stderr(), "{message}");
}

/// Creates a progress bar that counts bytes. It is drawn only on a terminal, and is cleared when dropped.
pub(super) fn create_progress_bar(
    label: &'static str,
    total_bytes: Option<u64>,
) -> anyhow::Result<ProgressBar> {
    let (progress, template) = match total_bytes {
        Some(total) => (ProgressBar::new(total), "{msg} {wide_bar} {bytes}/{total_bytes} {eta}"),
        None => (ProgressBar::no_length(), "{msg} {spinner} {bytes} {bytes_per_sec}"),
    };
    let progress = progress.with_style(ProgressStyle::with_template(template)?);
    Ok(progress.with_message(label).with_finish(ProgressFinish::AndClear))
}

/// Aligns the first column to the left and the other columns to the right.
pub(super) fn format_table(headers: &[&str], mut rows: Vec<Vec<String>>) -> String {
    rows.insert(0, headers.iter().map(ToString::to_string).collect());
    let format_cell = |(column, text): (usize, &String)| {
        let width = rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
        if column == 0 { format!("{text:<width$}") } else { format!("  {text:>width$}") }
    };
    rows.iter().map(|row| row.iter().enumerate().map(format_cell).collect::<String>() + "\n").collect()
}

/// Prints the items whose result equals `selected_result`, one per line.
pub(super) struct ItemPrinter {
    selected_result: bool,
    buffer: Vec<u8>,
}

impl ItemPrinter {
    pub fn new(selected_result: bool) -> Self {
        Self { selected_result, buffer: Vec::new() }
    }

    /// Creates a progress bar that is hidden if standard output is a terminal, where the items would overwrite it.
    pub fn create_progress_bar(label: &'static str, total_bytes: Option<u64>) -> anyhow::Result<ProgressBar> {
        if io::stdout().is_terminal() {
            Ok(ProgressBar::hidden())
        } else {
            create_progress_bar(label, total_bytes)
        }
    }

    /// Flushes standard output, so that the next process in a pipeline receives the items immediately.
    pub fn print_items<'a>(
        &mut self,
        items: impl Iterator<Item = &'a [u8]>,
        results: &[bool],
    ) -> io::Result<()> {
        self.buffer.clear();
        for (item, &result) in items.zip(results) {
            if result == self.selected_result {
                self.buffer.extend_from_slice(item);
                self.buffer.push(b'\n');
            }
        }
        let mut stdout = io::stdout().lock();
        stdout.write_all(&self.buffer)?;
        stdout.flush()
    }
}
