//! The string keys of an RDB file, which the first pass saves so that they can be written after all filters.
//!
//! An application may treat a marker key as proof that a filter is ready.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use tempfile::SpooledTempFile;

use crate::rdb::KeyRecord;

/// More markers move to an unlinked temporary file.
const MAX_MEMORY_BYTES: usize = 8 << 20;
const NO_EXPIRY: u64 = u64::MAX;

pub(super) struct Marker {
    pub db: u64,
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub expiry_ms: Option<u64>,
}

pub(super) struct MarkerWriter(BufWriter<SpooledTempFile>);

pub(super) struct MarkerReader(BufReader<SpooledTempFile>);

impl MarkerWriter {
    pub fn new() -> Self {
        Self(BufWriter::new(SpooledTempFile::new(MAX_MEMORY_BYTES)))
    }

    pub fn write_marker(&mut self, record: &KeyRecord, value: &[u8]) -> io::Result<()> {
        let expiry_ms = record.expiry_ms.unwrap_or(NO_EXPIRY);
        let header = [record.db, expiry_ms, record.key.len() as u64, value.len() as u64];
        self.0.write_all(&[bytemuck::bytes_of(&header), &record.key, value].concat())
    }

    pub fn into_reader(self) -> io::Result<MarkerReader> {
        let mut file = self.0.into_inner().map_err(io::IntoInnerError::into_error)?;
        file.rewind()?;
        Ok(MarkerReader(BufReader::new(file)))
    }
}

impl MarkerReader {
    pub fn read_marker(&mut self) -> io::Result<Option<Marker>> {
        if self.0.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut header = [0_u64; 4];
        self.0.read_exact(bytemuck::bytes_of_mut(&mut header))?;
        let [db, expiry_ms, key_bytes, value_bytes] = header;
        let mut key = vec![0; (key_bytes + value_bytes) as usize];
        self.0.read_exact(&mut key)?;
        let value = key.split_off(key_bytes as usize);
        Ok(Some(Marker { db, key, value, expiry_ms: (expiry_ms != NO_EXPIRY).then_some(expiry_ms) }))
    }
}
