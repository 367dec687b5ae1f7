//! Logs failed logins, denied commands and changes of settings, at a limited rate.
//!
//! Each kind of event has its own limit, so a flood of one kind hides no other. A line never contains a password.

use std::fmt::Display;
use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::read_coarse_time;

const RATE_WINDOW: Duration = Duration::from_secs(5);
const MAX_LINES_PER_WINDOW: u32 = 20;

pub(crate) struct AuditLog {
    failed_logins: LineLimiter,
    denied_commands: LineLimiter,
    setting_changes: LineLimiter,
}

impl Default for AuditLog {
    fn default() -> Self {
        Self {
            failed_logins: LineLimiter::new("failed logins"),
            denied_commands: LineLimiter::new("denied commands"),
            setting_changes: LineLimiter::new("changes of settings"),
        }
    }
}

impl AuditLog {
    /// `user_name` must be `None` unless that user exists, because an unknown name may be a misplaced password.
    pub fn log_failed_login(&self, client_address: &str, user_name: Option<&str>) {
        if self.failed_logins.try_acquire() {
            let reason =
                if user_name.is_some() { "the password is wrong" } else { "the user does not exist" };
            tracing::warn!(client = client_address, user = user_name, "a login failed: {reason}");
        }
    }

    pub fn log_denied_command(&self, client_address: &str, user_name: &str, command: &str, reason: &str) {
        if self.denied_commands.try_acquire() {
            tracing::warn!(
                client = client_address,
                user = user_name,
                command,
                reason,
                "a command was denied"
            );
        }
    }

    pub fn log_setting_change(&self, client_address: &str, user_name: &str, change: impl Display) {
        if self.setting_changes.try_acquire() {
            tracing::info!(client = client_address, user = user_name, "{change}");
        }
    }

    /// Logs the number of lines that were suppressed in each window that has ended.
    pub fn report_suppressed_lines(&self) {
        for limiter in [&self.failed_logins, &self.denied_commands, &self.setting_changes] {
            limiter.end_expired_window(&mut limiter.window.lock());
        }
    }
}

struct LineLimiter {
    /// What the lines are about.
    subject: &'static str,
    /// `None` until the first line of the next window.
    window: Mutex<Option<Window>>,
}

struct Window {
    end_time: Duration,
    line_count: u32,
    suppressed_count: u64,
}

impl LineLimiter {
    fn new(subject: &'static str) -> Self {
        Self { subject, window: Mutex::new(None) }
    }

    /// Returns whether a line may be logged now, and otherwise counts it as suppressed.
    fn try_acquire(&self) -> bool {
        let mut window = self.window.lock();
        self.end_expired_window(&mut window);
        let window = window.get_or_insert_with(|| Window {
            end_time: read_coarse_time() + RATE_WINDOW,
            line_count: 0,
            suppressed_count: 0,
        });
        let is_allowed = window.line_count < MAX_LINES_PER_WINDOW;
        if is_allowed {
            window.line_count += 1;
        } else {
            window.suppressed_count += 1;
        }
        is_allowed
    }

    fn end_expired_window(&self, window: &mut Option<Window>) {
        if let Some(Window { suppressed_count: count @ 1.., .. }) =
            window.take_if(|window| read_coarse_time() >= window.end_time)
        {
            tracing::warn!("suppressed {count} lines about {} within {RATE_WINDOW:?}", self.subject);
        }
    }
}
