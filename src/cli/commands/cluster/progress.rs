//! The progress indicators of the cluster commands, which disappear when they are dropped.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const SPINNER_INTERVAL: Duration = Duration::from_millis(100);

pub(super) fn start_spinner(message: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(message).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(SPINNER_INTERVAL);
    spinner
}

pub(super) fn create_progress_bar(label: &str, unit: &str) -> anyhow::Result<ProgressBar> {
    let style =
        ProgressStyle::with_template(&format!("{label} {{wide_bar}} {{pos}}/{{len}} {unit} {{elapsed}}"))?;
    Ok(ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear))
}
