//! Incremental dumps, for tests that write between two chunks.

use super::client::Client;
use super::dumps::Chunk;
use super::filters::FilterKey;

/// Reads a dump one chunk at a time, on any connection.
pub struct DumpReader {
    key: FilterKey,
    pub chunks: Vec<Chunk>,
}

impl DumpReader {
    /// Reads the header.
    pub fn begin(client: &mut Client, key: &FilterKey) -> Self {
        let mut reader = Self { key: key.clone(), chunks: Vec::new() };
        assert_eq!(reader.read_chunk(client), Ok(true));
        reader
    }

    /// Returns `false` at the end of the dump.
    pub fn read_chunk(&mut self, client: &mut Client) -> Result<bool, String> {
        let cursor = self.chunks.last().map_or(0, |chunk| chunk.cursor);
        let reply = client.call(&format!("{} {cursor}", self.key.format_command("SCANDUMP")));
        if reply.has_error() {
            return Err(reply.to_error());
        }
        let pair = reply.to_array();
        let has_chunk = pair[0].as_integer() != 0;
        if has_chunk {
            self.chunks.push(Chunk { cursor: pair[0].as_integer(), data: pair[1].as_bytes().to_vec() });
        }
        Ok(has_chunk)
    }

    pub fn finish(mut self, client: &mut Client) -> Result<Vec<Chunk>, String> {
        while self.read_chunk(client)? {}
        Ok(self.chunks)
    }
}
