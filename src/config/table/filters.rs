//! The default options of new filters.

use super::setting::Mutability::Runtime;
use super::setting::Setting;
use crate::config::error::ValueError;
use crate::config::settings::MAX_CF_MAX_EXPANSIONS;
use crate::config::values::{Keywords, format_keyword, parse_in_range, parse_keyword};
use crate::filter::{Kind, MAX_CAPACITY, MAX_EXPANSION, Options};

const DEFAULT_KINDS: &Keywords<Kind> = &[("plain", Kind::Plain), ("classic", Kind::Classic)];

pub(super) const SETTINGS: &[Setting] = &[
    Setting {
        name: "bf-error-rate",
        help: "Error rate of a filter created by its first add",
        mutability: Runtime,
        get: |config| config.bf_error_rate.to_string(),
        set: |config, text| {
            let rate = text.parse().ok().filter(|&rate| Options::new(1, rate).validate().is_ok());
            rate.map(|rate| config.bf_error_rate = rate).ok_or(ValueError::ErrorRate)
        },
    },
    Setting {
        name: "bf-initial-size",
        help: "Capacity of a filter created by its first add",
        mutability: Runtime,
        get: |config| config.bf_initial_size.to_string(),
        set: |config, text| {
            parse_in_range(text, 1..=MAX_CAPACITY).map(|capacity| config.bf_initial_size = capacity)
        },
    },
    Setting {
        name: "bf-expansion-factor",
        help: "Default expansion of a filter; 0 means that it never grows",
        mutability: Runtime,
        get: |config| config.bf_expansion_factor.to_string(),
        set: |config, text| {
            parse_in_range(text, 0..=MAX_EXPANSION).map(|factor| config.bf_expansion_factor = factor)
        },
    },
    Setting {
        name: "bf-default-kind",
        help: "Default kind of a Bloom or cuckoo filter: plain, or classic, which Redis can load",
        mutability: Runtime,
        get: |config| format_keyword(&config.bf_default_kind, DEFAULT_KINDS),
        set: |config, text| parse_keyword(text, DEFAULT_KINDS).map(|kind| config.bf_default_kind = kind),
    },
    Setting {
        name: "cf-initial-size",
        help: "Capacity of a cuckoo filter created by its first add",
        mutability: Runtime,
        get: |config| config.cf_initial_size.to_string(),
        set: |config, text| {
            parse_in_range(text, 1..=MAX_CAPACITY).map(|capacity| config.cf_initial_size = capacity)
        },
    },
    Setting {
        name: "cf-bucket-size",
        help: "Default number of slots per bucket of a classic cuckoo filter",
        mutability: Runtime,
        get: |config| config.cf_bucket_size.to_string(),
        set: |config, text| parse_in_range(text, 1..=u8::MAX).map(|size| config.cf_bucket_size = size),
    },
    Setting {
        name: "cf-max-iterations",
        help: "Default number of evictions before a classic cuckoo filter grows",
        mutability: Runtime,
        get: |config| config.cf_max_iterations.to_string(),
        set: |config, text| parse_in_range(text, 1..=u16::MAX).map(|count| config.cf_max_iterations = count),
    },
    Setting {
        name: "cf-expansion-factor",
        help: "Default expansion of a classic cuckoo filter; 0 means that it never grows",
        mutability: Runtime,
        get: |config| config.cf_expansion_factor.to_string(),
        set: |config, text| {
            parse_in_range(text, 0..=MAX_EXPANSION).map(|factor| config.cf_expansion_factor = factor)
        },
    },
    Setting {
        name: "cf-max-expansions",
        help: "Number of tables from which a classic cuckoo filter rejects adds",
        mutability: Runtime,
        get: |config| config.cf_max_expansions.to_string(),
        set: |config, text| {
            parse_in_range(text, 1..=MAX_CF_MAX_EXPANSIONS).map(|count| config.cf_max_expansions = count)
        },
    },
];
