//! The interface between the parsers and the consumers of items.

use std::io;

pub trait ItemSink {
    fn write_item(&mut self, item: &[u8]) -> io::Result<()>;

    /// Called before each read of the input, because a read may block indefinitely.
    fn flush(&mut self) -> io::Result<()>;
}
