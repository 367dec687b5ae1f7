//! The parameters with which RedisBloom creates a filter: its settings, overridden by a command's options.
//!
//! The target must create the same filter whatever its own settings are, so every parameter is sent explicitly.

use sepal_filter::internal::Family;

use super::number::parse_number;
use crate::cli::client::Request;
use crate::resp::Args;

/// RedisBloom replaces any higher error rate with this one.
const MAX_ERROR_RATE: f64 = 0.25;

#[derive(Clone, Copy)]
pub(super) struct CreationOptions {
    bloom_error_rate: f64,
    bloom_capacity: u64,
    /// 0 if the filter does not scale.
    bloom_expansion: u64,
    cuckoo_capacity: u64,
    cuckoo_bucket_size: u64,
    cuckoo_max_iterations: u64,
    cuckoo_expansion: u64,
}

impl Default for CreationOptions {
    /// RedisBloom's defaults.
    fn default() -> Self {
        Self {
            bloom_error_rate: 0.01,
            bloom_capacity: 100,
            bloom_expansion: 2,
            cuckoo_capacity: 1024,
            cuckoo_bucket_size: 2,
            cuckoo_max_iterations: 20,
            cuckoo_expansion: 1,
        }
    }
}

impl CreationOptions {
    /// Ignores a setting that does not affect creation. Returns `None` if `value` is invalid.
    pub fn apply_setting(&mut self, name: &[u8], value: &[u8]) -> Option<()> {
        match name {
            b"bf-error-rate" => self.bloom_error_rate = parse_number(value)?,
            b"bf-initial-size" => self.bloom_capacity = parse_number(value)?,
            b"bf-expansion-factor" => self.bloom_expansion = parse_number(value)?,
            b"cf-initial-size" => self.cuckoo_capacity = parse_number(value)?,
            b"cf-bucket-size" => self.cuckoo_bucket_size = parse_number(value)?,
            b"cf-max-iterations" => self.cuckoo_max_iterations = parse_number(value)?,
            b"cf-expansion-factor" => self.cuckoo_expansion = parse_number(value)?,
            _ => {}
        }
        Some(())
    }

    /// Applies the arguments of `BF.RESERVE` or `CF.RESERVE`. RedisBloom ignores the ones that it does not know.
    pub fn apply_reserve_arguments(&mut self, family: Family, args: Args) -> Option<()> {
        let find_index = |name: &str| {
            args.iter_from(0).position(|argument| argument.eq_ignore_ascii_case(name.as_bytes()))
        };
        let apply_option = |name, field: &mut u64| {
            if let Some(index) = find_index(name) {
                *field = parse_number(args.get(index + 1)?)?;
            }
            Some(())
        };
        match family {
            Family::Bloom => {
                self.bloom_error_rate = parse_number(args.get(2)?)?;
                self.bloom_capacity = parse_number(args.get(3)?)?;
                apply_option("EXPANSION", &mut self.bloom_expansion)?;
                if find_index("NONSCALING").is_some() {
                    self.bloom_expansion = 0;
                }
            }
            Family::Cuckoo => {
                self.cuckoo_capacity = parse_number(args.get(2)?)?;
                apply_option("BUCKETSIZE", &mut self.cuckoo_bucket_size)?;
                apply_option("MAXITERATIONS", &mut self.cuckoo_max_iterations)?;
                apply_option("EXPANSION", &mut self.cuckoo_expansion)?;
            }
        }
        Some(())
    }

    /// Applies the options of an `INSERT` command, and returns the index of its first item. RedisBloom accepts
    /// abbreviated options.
    pub fn apply_insert_arguments(&mut self, family: Family, args: Args) -> Option<usize> {
        // An `EXPANSION` option does not make the filter scale if the setting is 0.
        let mut is_scaling = self.bloom_expansion > 0;
        let mut arguments = args.iter_from(2);
        loop {
            match (family, &arguments.next()?.to_ascii_lowercase()[..]) {
                (_, [b'i', ..]) => break,
                (Family::Cuckoo, [b'c', ..]) => self.cuckoo_capacity = parse_number(arguments.next()?)?,
                (Family::Bloom, [b'c', ..]) => self.bloom_capacity = parse_number(arguments.next()?)?,
                (Family::Bloom, [b'e', b'r', ..]) => self.bloom_error_rate = parse_number(arguments.next()?)?,
                (Family::Bloom, [b'e', ..]) => self.bloom_expansion = parse_number(arguments.next()?)?,
                // `NOCREATE` needs no handling, because a command that fails is not replicated.
                (Family::Cuckoo, [b'n', ..]) | (Family::Bloom, [b'n', _, b'c', ..]) => {}
                (Family::Bloom, [b'n', ..]) => is_scaling = false,
                _ => return None,
            }
        }
        if !is_scaling {
            self.bloom_expansion = 0;
        }
        Some(args.len() - arguments.len())
    }

    pub fn build_reserve_request(&self, family: Family, key: &[u8]) -> Request {
        let request = Request::for_family(family, "RESERVE", key).append(&match family {
            Family::Bloom => Request::default()
                .arg(self.bloom_error_rate.min(MAX_ERROR_RATE).to_string())
                .integer_arg(self.bloom_capacity)
                .arg("EXPANSION")
                .integer_arg(self.bloom_expansion),
            Family::Cuckoo => Request::default()
                .integer_arg(self.cuckoo_capacity)
                .arg("BUCKETSIZE")
                .integer_arg(self.cuckoo_bucket_size)
                .arg("MAXITERATIONS")
                .integer_arg(self.cuckoo_max_iterations)
                .arg("EXPANSION")
                .integer_arg(self.cuckoo_expansion),
        });
        request.arg("CLASSIC")
    }

    /// A cuckoo filter's first table has the lowest power of two of buckets that is at least this number.
    pub fn get_min_bucket_count(&self) -> u64 {
        self.cuckoo_capacity / self.cuckoo_bucket_size.max(1)
    }
}
