//! The log messages on standard error. Their level and format can change while the server runs.
//!
//! One message is always one line, whatever text from a client or a file it contains.

use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, Registry, fmt, reload};

use crate::config::{Config, LogFormat, LogLevel};

type OutputLayer = Box<dyn Layer<Registry> + Send + Sync>;

static OUTPUT_HANDLE: OnceLock<reload::Handle<OutputLayer, Registry>> = OnceLock::new();

/// Installs the logger. This must be called only once.
pub(crate) fn init_logging(config: &Config) {
    let (layer, handle) = reload::Layer::new(create_output_layer(config));
    Registry::default().with(layer).init();
    OUTPUT_HANDLE.get_or_init(|| handle);
}

/// Applies `loglevel` and `log-format` to the installed logger.
pub(crate) fn reconfigure_logging(config: &Config) {
    if let Some(handle) = OUTPUT_HANDLE.get() {
        // This fails only if the logger has been dropped, and a global logger never is.
        let _ = handle.reload(create_output_layer(config));
    }
}

fn create_output_layer(config: &Config) -> OutputLayer {
    let level = match config.loglevel {
        LogLevel::Debug => LevelFilter::TRACE,
        LogLevel::Verbose => LevelFilter::DEBUG,
        LogLevel::Notice => LevelFilter::INFO,
        LogLevel::Warning => LevelFilter::WARN,
        LogLevel::Nothing => LevelFilter::OFF,
    };
    // The debug messages of libraries can contain credentials, such as the headers of requests to etcd.
    let filter = Targets::new().with_default(level.min(LevelFilter::INFO)).with_target("sepal", level);
    // The logger would report a failed write on standard error too, and panic if that stream is closed.
    let output = fmt::layer().with_writer(|| LineWriter).with_target(false).log_internal_errors(false);
    match config.log_format {
        LogFormat::Text => output.with_ansi(io::stderr().is_terminal()).and_then(filter).boxed(),
        LogFormat::Json => {
            let output = output.json().flatten_event(true).with_current_span(false).with_span_list(false);
            output.and_then(filter).boxed()
        }
    }
}

/// Writes to standard error. The logger passes each message to one call of `write`.
struct LineWriter;

impl Write for LineWriter {
    fn write(&mut self, message: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(&escape_line_breaks(message))?;
        Ok(message.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns `message` with a line feed at its end, and no other line break.
fn escape_line_breaks(message: &[u8]) -> Vec<u8> {
    let mut line = Vec::with_capacity(message.len() + 1);
    for &byte in message.strip_suffix(b"\n").unwrap_or(message) {
        match byte {
            b'\n' | b'\r' => line.extend(byte.escape_ascii()),
            _ => line.push(byte),
        }
    }
    line.push(b'\n');
    line
}
