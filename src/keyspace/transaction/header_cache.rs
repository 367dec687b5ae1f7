//! The headers of the filters that a connection has created recently. An application creates many filters from a few
//! sets of options, and finding a header here is much faster than sizing it again.

use sepal_filter::internal::FilterHeader;

use crate::filter::{Error, Options};

const MAX_HEADER_COUNT: usize = 8;

/// Oldest first.
#[derive(Default)]
pub(in crate::keyspace) struct HeaderCache(Vec<CachedHeader>);

pub(in crate::keyspace) struct CachedHeader {
    /// A classic cuckoo filter's header has other options than these.
    requested_options: Options,
    pub header: FilterHeader,
    /// The compact encoding of `header`.
    pub encoded: Vec<u8>,
}

impl HeaderCache {
    /// Returns the header of an empty filter. `read_clock` is called only if the filter depends on the time.
    #[inline]
    pub fn get_or_create(
        &mut self,
        options: &Options,
        read_clock: impl FnOnce() -> u64,
    ) -> Result<&CachedHeader, Error> {
        let index = match self.0.iter().position(|cached| cached.requested_options == *options) {
            Some(index) => index,
            None => self.insert_header(options)?,
        };
        let cached = &mut self.0[index];
        if options.kind.is_time_dependent() {
            cached.header.set_creation_time(read_clock());
            cached.update_encoding();
        }
        Ok(cached)
    }

    #[cold]
    fn insert_header(&mut self, options: &Options) -> Result<usize, Error> {
        let header = options.create_header(0)?;
        let encoded = if self.0.len() == MAX_HEADER_COUNT { self.0.remove(0).encoded } else { Vec::new() };
        self.0.push_mut(CachedHeader { requested_options: *options, header, encoded }).update_encoding();
        Ok(self.0.len() - 1)
    }
}

impl CachedHeader {
    fn update_encoding(&mut self) {
        self.encoded.clear();
        self.header.encode_compact(&mut self.encoded);
    }
}
