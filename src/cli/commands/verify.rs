//! `sepal verify`: checks a data directory, and repairs it on request.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use clap::Args;

use crate::cli::output::create_progress_bar;
use crate::storage::{self, Directory, RecoveryProgress, VerifyReport};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Args)]
pub(super) struct VerifyArgs {
    /// The data directory
    #[arg(id = "DIR")]
    path: PathBuf,
    /// Keep the readable data, and list the filters that may have lost items
    #[arg(long)]
    repair: bool,
}

impl VerifyArgs {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let directory =
            if self.repair { Directory::open(&self.path)? } else { Directory::open_read_only(&self.path)? };
        let scan_directory = if self.repair { storage::repair_directory } else { storage::verify_directory };
        let progress = RecoveryProgress::default();
        let progress_bar = create_progress_bar("Verifying", Some(0))?;
        let report = thread::scope(|scope| {
            let worker = scope.spawn(|| scan_directory(Arc::new(directory), &progress));
            while !worker.is_finished() {
                progress_bar.set_length(progress.total_bytes.load(Relaxed));
                progress_bar.set_position(progress.processed_bytes.load(Relaxed));
                thread::sleep(PROGRESS_INTERVAL);
            }
            progress_bar.finish_and_clear();
            worker.join().unwrap_or_else(|payload| std::panic::resume_unwind(payload))
        })?;
        write_report(&report, &mut io::stdout().lock())?;
        let is_repaired = report.backup_suffix.is_some();
        Ok(if report.damage.is_empty() || is_repaired { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn write_report(report: &VerifyReport, output: &mut impl Write) -> io::Result<()> {
    for damage in &report.damage {
        writeln!(output, "{damage}")?;
    }
    for key in &report.incomplete_keys {
        writeln!(output, "may have lost items: {key}")?;
    }
    for key in &report.lost_keys {
        writeln!(output, "lost: {key}")?;
    }
    for key in &report.untrusted_markers {
        writeln!(output, "untrusted marker key: {key}")?;
    }
    if report.may_have_lost_unknown_keys {
        writeln!(output, "Filters that were stored only in a damaged part are gone, and cannot be named.")?;
    }
    if report.has_torn_tail {
        writeln!(output, "The log has a torn tail, which the next start trims.")?;
    }
    let filter_count = report.filter_count;
    match &report.backup_suffix {
        Some(suffix) => {
            writeln!(output, "Repaired. Filters kept: {filter_count}. The old files remain as *{suffix}.")
        }
        None if report.damage.is_empty() => writeln!(output, "No damage found. Filters: {filter_count}."),
        None => writeln!(
            output,
            "Damaged. Restore a backup, or run again with --repair. Filters it would keep: {filter_count}."
        ),
    }
}
