//! Parses the options that create a filter, and creates it. All commands that create filters share this parser.

use std::num::NonZeroU64;
use std::ops::RangeInclusive;

use sepal_filter::internal::{Family, derive_seed};

use super::expiry::SECONDS_FROM_NOW;
use crate::command::arguments::matches_keyword;
use crate::command::context::Context;
use crate::command::deferred::{DONE, DeferrableResult};
use crate::command::error::{CommandError, CommandResult, CreationError, FilterCommandError};
use crate::filter::{self, Kind, MAX_CAPACITY, MAX_EXPANSION, Options};
use crate::keyspace::finish_or_defer;
use crate::record::KeyRef;
use crate::resp::parse_integer;

/// RedisBloom words the errors of `BF.RESERVE` and `BF.INSERT` differently.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum ErrorStyle {
    #[default]
    Reserve,
    Insert,
}

/// The options that a request has specified. The settings supply the others.
#[derive(Default)]
pub(super) struct CreationOptions {
    error_style: ErrorStyle,
    is_cuckoo: bool,
    pub capacity: Option<u64>,
    error_rate: Option<f64>,
    pub expansion: Option<u16>,
    is_nonscaling: bool,
    seed: Option<u64>,
    kind: Option<Kind>,
    pub bucket_size: Option<u8>,
    pub max_iterations: Option<u16>,
    ttl_seconds: Option<i64>,
}

impl CreationOptions {
    #[inline]
    pub fn new_bloom(error_style: ErrorStyle) -> Self {
        Self { error_style, ..Self::default() }
    }

    #[inline]
    pub fn new_cuckoo() -> Self {
        Self { is_cuckoo: true, ..Self::default() }
    }

    pub fn parse_error_rate(&mut self, arg: &[u8]) -> CommandResult<f64> {
        let rate =
            str::from_utf8(arg).ok().and_then(|text| text.parse::<f64>().ok()).filter(|rate| !rate.is_nan());
        let is_in_range = |&rate: &f64| rate > 0.0 && rate < 1.0;
        let rate = self.check_value("error rate", rate, is_in_range, CreationError::ErrorRateOutOfRange)?;
        Ok(*self.error_rate.insert(rate))
    }

    pub fn parse_capacity(&mut self, arg: &[u8]) -> CommandResult {
        let capacity =
            self.parse_in_range("capacity", arg, 1..=MAX_CAPACITY as i64, filter::Error::Capacity)?;
        self.capacity = Some(capacity as u64);
        Ok(())
    }

    /// Parses `CAPACITY` or `ERROR`, taking its value from `remaining_args`. Returns `false` for any other `keyword`.
    pub fn parse_sizing_option<'a>(
        &mut self,
        keyword: &[u8],
        remaining_args: &mut impl Iterator<Item = &'a [u8]>,
    ) -> CommandResult<bool> {
        if matches_keyword(keyword, "CAPACITY") {
            self.parse_capacity(self.take_value("capacity", remaining_args)?)?;
        } else if matches_keyword(keyword, "ERROR") {
            self.parse_error_rate(self.take_value("error rate", remaining_args)?)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Parses an option other than `CAPACITY` and `ERROR`. Returns `false` if `keyword` is not such an option.
    pub fn parse_option<'a>(
        &mut self,
        keyword: &[u8],
        remaining_args: &mut impl Iterator<Item = &'a [u8]>,
    ) -> CommandResult<bool> {
        let mut kinds = [Kind::Plain, Kind::Classic, Kind::Counting, Kind::Deletable].into_iter();
        if let Some(kind) = kinds.find(|kind| matches_keyword(keyword, kind.name())) {
            self.set_kind(kind)?;
        } else if matches_keyword(keyword, "WINDOW") {
            let arg = self.take_value("window", remaining_args)?;
            let seconds = self.parse_in_range("window", arg, 1..=u32::MAX.into(), filter::Error::Window)?;
            self.set_kind(Kind::Window { seconds: seconds as u32 })?;
        } else if matches_keyword(keyword, "NONSCALING") {
            self.is_nonscaling = true;
        } else if matches_keyword(keyword, "EXPANSION") {
            let arg = self.take_value("expansion", remaining_args)?;
            let factor =
                self.parse_in_range("expansion", arg, 0..=MAX_EXPANSION.into(), filter::Error::Expansion)?;
            self.expansion = Some(factor as u16);
        } else if matches_keyword(keyword, "SEED") {
            self.seed = Some(derive_seed(self.take_value("seed", remaining_args)?));
        } else if matches_keyword(keyword, "EX") {
            let seconds = parse_integer(self.take_value("expire time", remaining_args)?);
            let is_positive = |&seconds: &i64| seconds > 0;
            self.ttl_seconds = Some(self.check_value(
                "expire time",
                seconds,
                is_positive,
                CreationError::ExpiryNotPositive,
            )?);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Rejects options that contradict each other.
    pub fn validate(&self) -> CommandResult {
        if self.error_style == ErrorStyle::Reserve
            && self.is_nonscaling
            && self.expansion.is_some_and(|factor| factor > 0)
        {
            return Err(CreationError::NonscalingWithExpansion.into());
        }
        self.check_kind_support(self.kind)
    }

    /// Rejects the options that `kind` would ignore.
    pub fn check_kind_support(&self, kind: Option<Kind>) -> CommandResult {
        if kind.is_some_and(|kind| !kind.uses_seed()) && self.seed.is_some() {
            return Err(CreationError::SeedNotSupported.into());
        }
        if kind == Some(Kind::ClassicCuckoo) && self.error_rate.is_some() {
            return Err(CreationError::ErrorRateNotSupported.into());
        }
        Ok(())
    }

    /// Creates the filter and replies `OK`. Fails if `key` exists.
    pub fn reserve_filter(&self, cx: &mut Context, key: &[u8], family: Family) -> DeferrableResult {
        let key = cx.key_ref(key);
        if let Some(entry) = cx.transaction.get_for_update(key) {
            entry.get_filter(family)?;
            return Err(FilterCommandError::KeyExists.into());
        }
        finish_or_defer!(self.create_filter(cx, key)?);
        cx.replies.write_ok();
        DONE
    }

    pub fn create_filter(&self, cx: &mut Context, key: KeyRef) -> DeferrableResult {
        let options = self.apply_to(self.get_default_options(cx));
        // `validate` checks only an explicit kind, and this one may come from `bf-default-kind`.
        self.check_kind_support(Some(options.kind))?;
        let expires_at = self.compute_expiry_time(cx)?;
        Ok(cx.transaction.create_filter(key, &options, expires_at)?)
    }

    /// Returns the options that the settings define for the requested family.
    pub fn get_default_options(&self, cx: &Context) -> Options {
        let config = cx.server.config.read();
        let options = if self.is_cuckoo {
            config.default_cuckoo_options(self.kind)
        } else {
            config.default_filter_options()
        };
        options.seed(cx.server.keyspace.default_seed())
    }

    /// Overrides `defaults` with the options that the request has specified.
    pub fn apply_to(&self, defaults: Options) -> Options {
        let expansion = if self.is_nonscaling { Some(0) } else { self.expansion };
        let defaults = expansion.map_or(defaults, |factor| defaults.expansion(factor));
        Options {
            capacity: self.capacity.unwrap_or(defaults.capacity),
            error_rate: self.error_rate.unwrap_or(defaults.error_rate),
            seed: self.seed.unwrap_or(defaults.seed),
            kind: self.kind.unwrap_or(defaults.kind),
            bucket_size: self.bucket_size.unwrap_or(defaults.bucket_size),
            max_iterations: self.max_iterations.unwrap_or(defaults.max_iterations),
            ..defaults
        }
    }

    /// Returns the Unix time in milliseconds at which a key that is created now expires.
    pub fn compute_expiry_time(&self, cx: &Context) -> CommandResult<Option<NonZeroU64>> {
        let Some(ttl_seconds) = self.ttl_seconds else { return Ok(None) };
        let expires_at = SECONDS_FROM_NOW.to_unix_ms(ttl_seconds, cx).ok_or(CreationError::ExpiryOverflow)?;
        Ok(NonZeroU64::new(expires_at as u64))
    }

    pub fn set_kind(&mut self, kind: Kind) -> CommandResult {
        match self.kind.replace(kind) {
            Some(previous_kind) if previous_kind.name() != kind.name() => {
                Err(CreationError::ConflictingKinds.into())
            }
            _ => Ok(()),
        }
    }

    fn take_value<'a>(
        &self,
        option: &'static str,
        remaining_args: &mut impl Iterator<Item = &'a [u8]>,
    ) -> CommandResult<&'a [u8]> {
        remaining_args.next().ok_or_else(|| match self.error_style {
            ErrorStyle::Reserve => CreationError::MissingValue(option).into(),
            ErrorStyle::Insert => CommandError::WrongArity("bf.insert").into(),
        })
    }

    fn parse_in_range(
        &self,
        option: &'static str,
        arg: &[u8],
        range: RangeInclusive<i64>,
        range_error: filter::Error,
    ) -> CommandResult<i64> {
        self.check_value(
            option,
            parse_integer(arg),
            |value| range.contains(value),
            CreationError::ValueOutOfRange(range_error),
        )
    }

    /// `value` is `None` if the argument of `option` could not be parsed.
    fn check_value<T>(
        &self,
        option: &'static str,
        value: Option<T>,
        is_in_range: impl Fn(&T) -> bool,
        range_error: CreationError,
    ) -> CommandResult<T> {
        match (value, self.error_style) {
            (Some(value), _) if is_in_range(&value) => Ok(value),
            (_, ErrorStyle::Insert) => Err(CreationError::BadValue(option).into()),
            (None, ErrorStyle::Reserve) => Err(CreationError::UnparsableValue(option).into()),
            (Some(_), ErrorStyle::Reserve) => Err(range_error.into()),
        }
    }
}
