//! Turns a non-scaling filter into a scaling one.

use super::chain::Filter;
use crate::error::Error;
use crate::options::Options;
use crate::sizing::derive_scaling_options;

impl Filter {
    /// Lets a filter that was created with expansion 0 grow, and keeps its items. `error_rate` replaces its error
    /// rate. It must cover the existing layers and leave a share for new ones, so 1.25 times the old rate is the usual
    /// minimum. A classic filter needs twice the old rate, and takes exactly that. `expansion` is as in
    /// [`Options::expansion`], and `None` selects the default growth.
    ///
    /// ```
    /// # use sepal_filter::{Error, Filter, Options};
    /// let mut filter = Filter::new(&Options::new(1000, 0.01).expansion(0))?;
    /// let items = || (0..5000u32).map(u32::to_le_bytes);
    /// assert_eq!(filter.insert_many(items()), Err(Error::Full));
    /// filter.enable_scaling(0.02, None)?;
    /// filter.insert_many(items())?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// If `error_rate` is too low, in which case the error has the lowest allowed rate. Also if an argument is out of
    /// range, or the filter already scales or is a classic cuckoo filter.
    pub fn enable_scaling(&mut self, error_rate: f64, expansion: Option<u16>) -> Result<(), Error> {
        self.set_options(&self.plan_scaling(error_rate, expansion)?)
    }

    /// The options that [`enable_scaling`](Self::enable_scaling) would [set](Self::set_options).
    #[doc(hidden)]
    pub fn plan_scaling(&self, error_rate: f64, expansion: Option<u16>) -> Result<Options, Error> {
        derive_scaling_options(self.options(), self.layers(), error_rate, expansion)
    }
}
