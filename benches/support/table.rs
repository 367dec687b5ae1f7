//! A table of results, formatted as a section of a Markdown page.

use std::fmt::{self, Display, Formatter};

/// The cell of a figure that was not measured.
const EMPTY_CELL: &str = "-";

pub(crate) struct Table {
    title: &'static str,
    /// The text between the title and the table, which defines the rows and columns.
    description: &'static str,
    columns: &'static [&'static str],
    rows: Vec<Vec<String>>,
}

impl Table {
    pub(crate) fn new(
        title: &'static str,
        description: &'static str,
        columns: &'static [&'static str],
    ) -> Self {
        Self { title, description, columns, rows: Vec::new() }
    }

    /// `name` fills the first column and `cells` fill the others.
    pub(crate) fn push_row(&mut self, name: &str, cells: impl IntoIterator<Item = String>) {
        let row: Vec<String> = std::iter::once(name.to_owned()).chain(cells).collect();
        debug_assert_eq!(row.len(), self.columns.len(), "row {name:?} must have one cell per column");
        self.rows.push(row);
    }
}

/// A table without rows produces no output.
impl Display for Table {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        if self.rows.is_empty() {
            return Ok(());
        }
        writeln!(formatter, "\n## {}\n\n{}\n", self.title, self.description)?;
        writeln!(formatter, "| {} |", self.columns.join(" | "))?;
        writeln!(formatter, "|---|{}", "--:|".repeat(self.columns.len() - 1))?;
        for row in &self.rows {
            writeln!(formatter, "| {} |", row.join(" | "))?;
        }
        Ok(())
    }
}

pub(crate) fn format_cell<T>(value: Option<T>, format: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| EMPTY_CELL.to_owned(), format)
}
