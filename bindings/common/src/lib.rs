//! What the Python and Node.js packages share, so that both accept the same arguments and behave alike.

mod filter;
mod mirror;

pub use filter::{CreationError, FilterArguments, enable_scaling};
pub use mirror::{ConnectError, MirrorArguments, MirrorRegistry, parse_seconds};
