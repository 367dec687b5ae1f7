//! Limits on the size of one request.

pub(crate) const MAX_REQUEST_BYTES: usize = 512 << 20;
pub(crate) const MAX_ARGUMENTS: usize = 8 << 20;

/// The default limits are also the highest that can be configured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RequestLimits {
    pub max_bytes: usize,
    pub max_arguments: usize,
}

impl Default for RequestLimits {
    fn default() -> Self {
        Self { max_bytes: MAX_REQUEST_BYTES, max_arguments: MAX_ARGUMENTS }
    }
}
