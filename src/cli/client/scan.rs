//! One step of a `SCAN`.

use super::error::ClientError;
use super::reply::Reply;
use super::request::Request;
use super::session::Client;

/// The `COUNT` of each request. A server may return more keys than this.
pub const KEYS_PER_SCAN: usize = 1000;
const START_CURSOR: &[u8] = b"0";

pub struct ScanCursor(Vec<u8>);

impl ScanCursor {
    pub fn start() -> Self {
        Self(START_CURSOR.into())
    }
}

pub struct ScanPage {
    pub keys: Vec<Vec<u8>>,
    /// `None` after the last page.
    pub next_cursor: Option<ScanCursor>,
}

impl Client {
    /// Reads the page at `cursor` in the selected database. With a `type_name`, it has only keys of that type.
    pub fn fetch_scan_page(
        &mut self,
        cursor: &ScanCursor,
        type_name: Option<&str>,
    ) -> Result<ScanPage, ClientError> {
        let mut request = Request::new("SCAN").arg(&cursor.0).arg("COUNT").integer_arg(KEYS_PER_SCAN);
        if let Some(type_name) = type_name {
            request = request.args(["TYPE", type_name]);
        }
        let [next_cursor, keys] = self.call(&request)?.into_pair()?;
        let next_cursor = next_cursor.into_bytes()?;
        Ok(ScanPage {
            keys: keys.into_array()?.into_iter().map(Reply::into_bytes).collect::<Result<_, _>>()?,
            next_cursor: (next_cursor != START_CURSOR).then_some(ScanCursor(next_cursor)),
        })
    }
}
