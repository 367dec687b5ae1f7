//! Runs benchmark cases and collects their results.
//!
//! A failed case does not stop the run. Results go to standard output as Markdown, and progress goes to
//! standard error.

use std::process::ExitCode;

use anyhow::Result;

use super::table::Table;

#[derive(Default)]
pub(crate) struct Runner {
    case_count: usize,
    /// One Markdown list item per failed case.
    failures: Vec<String>,
    /// The Markdown of all tables added so far.
    tables: String,
}

impl Runner {
    /// Returns the result of `case`, or records its error and returns `None`.
    pub(crate) fn run_case<T>(&mut self, name: &str, case: impl FnOnce() -> Result<T>) -> Option<T> {
        eprintln!("running: {name}");
        self.case_count += 1;
        match case() {
            Ok(value) => Some(value),
            Err(error) => {
                eprintln!("FAILED: {error:#}");
                self.failures.push(format!("- FAILED: {name}: {error:#}\n"));
                None
            }
        }
    }

    /// Prints `table` immediately, so that an interrupted run still shows its completed tables.
    pub(crate) fn add_table(&mut self, table: &Table) {
        let markdown = table.to_string();
        print!("{markdown}");
        self.tables.push_str(&markdown);
    }

    /// Returns all tables followed by the list of failures, or `None` if no table has a row.
    pub(crate) fn format_results(&self) -> Option<String> {
        if self.tables.is_empty() {
            return None;
        }
        Some(format!("{}{}", self.tables, self.format_failures()))
    }

    /// Prints the failures. The exit code is a success if at least one case ran and none failed.
    pub(crate) fn finish(self) -> ExitCode {
        if self.case_count == 0 {
            eprintln!("no row name matches --only");
            return ExitCode::FAILURE;
        }
        print!("{}", self.format_failures());
        if self.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }

    fn format_failures(&self) -> String {
        if self.failures.is_empty() {
            return String::new();
        }
        format!("\n## Failed cases\n\n{}", self.failures.concat())
    }
}
