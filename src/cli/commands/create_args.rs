//! The flags that describe a new filter. Each maps to the server's option of the same name, and the server
//! validates the values. For a filter that no server creates, the library validates them.

use anyhow::{Context, ensure};
use clap::{Args, value_parser};
use sepal_filter::internal::derive_seed;

use crate::cli::client::Request;
use crate::cli::output::print_message;
use crate::cli::quantity::{parse_count, parse_rate};
use crate::config::Config;
use crate::filter::{self, Kind, Options};

/// The lowest capacity that is derived from the number of items in the input.
pub(super) const MIN_COUNTED_CAPACITY: u64 = 100;

#[derive(Args)]
#[command(next_help_heading = "New filter")]
#[expect(clippy::struct_excessive_bools, reason = "each is a command-line flag")]
pub(super) struct CreateArgs {
    /// The maximum false-positive rate, such as 0.001 or 0.1%
    #[arg(long, value_name = "RATE", value_parser = parse_rate)]
    error: Option<f64>,
    /// The number of items that the filter holds before it grows, such as 50000 or 2.5M
    #[arg(long, value_name = "ITEMS", value_parser = parse_count)]
    pub capacity: Option<u64>,
    /// The growth factor of each new layer
    #[arg(long, value_name = "FACTOR")]
    expansion: Option<u64>,
    /// Reject items when full, instead of growing
    #[arg(long, conflicts_with = "expansion")]
    nonscaling: bool,
    /// Delete the key after this many seconds
    #[arg(long = "ex", value_name = "SECONDS", value_parser = value_parser!(u64).range(1..))]
    ttl_seconds: Option<u64>,
    /// The hash seed
    #[arg(long, value_name = "TEXT")]
    seed: Option<String>,
    /// Sepal's own layout, whatever the server's default kind
    #[arg(long, group = "kind")]
    plain: bool,
    #[arg(long, group = "kind", help = "RedisBloom's layout, whose dump loads into Redis")]
    classic: bool,
    /// Counters instead of bits, so that items can be deleted
    #[arg(long, group = "kind")]
    counting: bool,
    /// Bits with a map of collisions, so that most items can be deleted
    #[arg(long, group = "kind")]
    deletable: bool,
    /// Expire an item this many seconds after its last add
    #[arg(long, value_name = "SECONDS", group = "kind", value_parser = value_parser!(u64).range(1..))]
    window: Option<u64>,
}

impl CreateArgs {
    /// Appends the options to `request`, with `capacity` instead of the flag's value.
    pub fn append_options(&self, request: Request, capacity: u64) -> Request {
        request.arg("CAPACITY").integer_arg(capacity).args(self.format_options())
    }

    /// Returns the options of a filter that is created in this process. The defaults are those of a new server,
    /// including its random seed.
    pub fn to_local_options(&self) -> anyhow::Result<Options> {
        ensure!(self.ttl_seconds.is_none(), "--ex does not apply to a file, which stores no expiry time");
        let mut options = Config::default().default_filter_options().kind(self.resolve_kind()?);
        options.capacity = self.capacity.unwrap_or(options.capacity);
        options.error_rate = self.error.unwrap_or(options.error_rate);
        if let Some(factor) = self.expansion.or(self.nonscaling.then_some(0)) {
            options = options.expansion(factor.try_into().map_err(|_| filter::Error::Expansion)?);
        }
        if options.kind.uses_seed() {
            options.seed = match &self.seed {
                Some(text) => derive_seed(text.as_bytes()),
                None => getrandom::u64().context("cannot generate a random seed")?,
            };
        } else {
            ensure!(self.seed.is_none(), "a --classic filter has a fixed hash and takes no --seed");
        }
        options.validate()?;
        Ok(options)
    }

    fn resolve_kind(&self) -> Result<Kind, filter::Error> {
        Ok(match self.window {
            Some(seconds) => Kind::Window { seconds: seconds.try_into().map_err(|_| filter::Error::Window)? },
            None if self.classic => Kind::Classic,
            None if self.counting => Kind::Counting,
            None if self.deletable => Kind::Deletable,
            None => Kind::Plain,
        })
    }

    pub fn has_any_option(&self) -> bool {
        self.capacity.is_some() || !self.format_options().is_empty()
    }

    /// Tells the user that the flags have no effect. Call it when the filter already exists.
    pub fn warn_if_ignored(&self) {
        if self.has_any_option() {
            print_message("The filter exists and keeps its options. `sepal rebuild` can change them.");
        }
    }

    /// Returns the request arguments for all options other than the capacity.
    fn format_options(&self) -> Vec<String> {
        let valued_options = [
            ("ERROR", self.error.map(|rate| format!("{rate:e}"))),
            ("EXPANSION", self.expansion.map(|factor| factor.to_string())),
            ("EX", self.ttl_seconds.map(|seconds| seconds.to_string())),
            ("SEED", self.seed.clone()),
            ("WINDOW", self.window.map(|seconds| seconds.to_string())),
        ];
        let boolean_options = [
            ("NONSCALING", self.nonscaling),
            ("PLAIN", self.plain),
            ("CLASSIC", self.classic),
            ("COUNTING", self.counting),
            ("DELETABLE", self.deletable),
        ];
        let mut arguments = Vec::new();
        for (keyword, value) in valued_options {
            if let Some(value) = value {
                arguments.extend([keyword.into(), value]);
            }
        }
        for (keyword, is_set) in boolean_options {
            if is_set {
                arguments.push(keyword.into());
            }
        }
        arguments
    }
}
