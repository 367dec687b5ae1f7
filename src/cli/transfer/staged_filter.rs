//! A filter under a temporary key, which is renamed to its final key only once it is complete.

use std::cell::Cell;
use std::io;

use redis_protocol::redis_keyslot;
use sepal_filter::internal::{DumpHeader, Family};

use super::error::TransferError;
use crate::cli::client::{Client, ClientError, Request};
use crate::cli::output::print_message;

/// The temporary key expires after this time, in case the process is killed before it deletes the key.
pub(super) const TEMPORARY_KEY_TTL_SECONDS: u64 = 24 * 3600;
/// The final TTL is set before the rename, so it must be long enough for the key to survive until then.
pub(super) const MIN_TTL_MS: u64 = 1000;
/// The records of one `BF.LOADSYNC` request end with the record that reaches this size.
pub const MAX_LOADSYNC_BYTES: usize = 1 << 20;
/// RedisBloom's error replies to the header of a dump in Sepal's own format.
const UNSUPPORTED_HEADER_ERRORS: [&str; 3] = ["ERR received bad data", "ERR not found", "Invalid header"];

pub struct StagedFilter<'a> {
    pub client: &'a mut Client,
    pub temporary_key: Vec<u8>,
    final_key: &'a [u8],
    family: Family,
    has_ttl: bool,
}

impl<'a> StagedFilter<'a> {
    /// Chooses a temporary key. It does not create the key on the server.
    pub fn new(client: &'a mut Client, family: Family, final_key: &'a [u8]) -> io::Result<Self> {
        let temporary_key = generate_temporary_key(final_key)?;
        Ok(Self { client, temporary_key, final_key, family, has_ttl: false })
    }

    /// Runs `operation`, and then deletes the temporary key, whether or not `operation` succeeded.
    pub fn run_with_cleanup<T, E: From<ClientError>>(
        mut self,
        operation: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let result = operation(&mut self);
        let delete_result = self.client.call(&self.build_request("DEL"));
        let value = result?;
        delete_result?;
        Ok(value)
    }

    /// Executes a request that creates or modifies the temporary key, and sets the key's TTL after the first.
    pub fn execute_write(&mut self, request: &Request) -> Result<(), ClientError> {
        self.client.call(request)?;
        if !self.has_ttl {
            self.has_ttl = true;
            self.client.call(&self.build_request("EXPIRE").integer_arg(TEMPORARY_KEY_TTL_SECONDS))?;
        }
        Ok(())
    }

    /// Loads the first chunk of a dump, and sets the possible-loss mark if `has_possible_loss`.
    pub fn load_header(
        &mut self,
        cursor: u64,
        chunk: &[u8],
        has_possible_loss: bool,
    ) -> Result<(), TransferError> {
        let header = DumpHeader::decode(chunk, self.family);
        let repaired = header.ok().and_then(|dump| dump.header.repair_classic_dump());
        match self.load_chunk(cursor, repaired.as_deref().unwrap_or(chunk)) {
            Err(ClientError::ErrorReply(reply))
                if UNSUPPORTED_HEADER_ERRORS.contains(&reply.message.as_str()) =>
            {
                return Err(TransferError::UnsupportedKind(reply));
            }
            result => result?,
        }
        if has_possible_loss {
            self.mark_possible_loss()?;
        }
        Ok(())
    }

    pub fn load_chunk(&mut self, cursor: u64, chunk: &[u8]) -> Result<(), ClientError> {
        let request =
            Request::for_family(self.family, "LOADCHUNK", &self.temporary_key).integer_arg(cursor).arg(chunk);
        self.execute_write(&request)
    }

    pub(super) fn mark_possible_loss(&mut self) -> Result<(), ClientError> {
        match self.client.call(&self.build_request("BF.UNSEAL").arg("POSSIBLE-LOSS")) {
            Ok(_) => {}
            Err(error) if error.is_unsupported_command() => print_message(format_args!(
                "\"{}\" may lack acknowledged adds, and the target has no possible-loss mark to record that.",
                self.final_key.escape_ascii()
            )),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Sets the final TTL and renames the filter. Returns `false` if the final key exists and `replace` is `false`.
    pub fn commit(&mut self, ttl_ms: Option<u64>, replace: bool) -> Result<bool, ClientError> {
        // This lookup verifies the load, because a filter with missing chunks rejects lookups.
        self.client.call(&Request::for_family(self.family, "EXISTS", &self.temporary_key).arg(""))?;
        let ttl_request = match ttl_ms {
            Some(ttl_ms) => self.build_request("PEXPIRE").integer_arg(ttl_ms.max(MIN_TTL_MS)),
            None => self.build_request("PERSIST"),
        };
        self.client.call(&ttl_request)?;
        let rename_request =
            self.build_request(if replace { "RENAME" } else { "RENAMENX" }).arg(self.final_key);
        let reply = self.client.call(&rename_request)?;
        Ok(replace || reply.into_integer()? == 1)
    }

    fn build_request(&self, command: &str) -> Request {
        Request::new(command).arg(&self.temporary_key)
    }
}

pub fn build_loadsync_request(key: &[u8], subcommand: &str) -> Request {
    Request::new("BF.LOADSYNC").arg(key).arg(subcommand)
}

pub fn generate_temporary_key(final_key: &[u8]) -> io::Result<Vec<u8>> {
    // Consecutive ids from a random start are as unlikely to collide as random ones, and save a system call per key.
    thread_local!(static NEXT_ID: Cell<Option<u64>> = const { Cell::new(None) });
    let id = NEXT_ID.get().map_or_else(getrandom::u64, Ok)?;
    NEXT_ID.set(Some(id.wrapping_add(1)));
    let prefix = format!("sepal-draft-{id:016x}-");
    Ok(generate_key_in_same_slot(final_key, &prefix))
}

/// Returns a key that starts with `prefix` and has the cluster slot of `key`, as a rename in a cluster requires.
fn generate_key_in_same_slot(key: &[u8], prefix: &str) -> Vec<u8> {
    let add_prefix = |suffix: &[u8]| [prefix.as_bytes(), suffix].concat();
    // The first candidate matches if `key` contains a hash tag, and the second if `key` is a valid hash tag.
    let tagged_candidates = [add_prefix(key), add_prefix(&[b"{", key, b"}"].concat())];
    // Otherwise, one number in 16,384 matches on average.
    let numbered_candidates = (0u64..).map(|number| add_prefix(number.to_string().as_bytes()));
    let slot = redis_keyslot(key);
    let mut candidates = tagged_candidates.into_iter().chain(numbered_candidates);
    candidates.find(|candidate| redis_keyslot(candidate) == slot).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_temporary_key_has_the_slot_of_the_final_key() {
        for key in [&b"users"[..], b"a{tag}b", b"", b"}", b"{}x", b"{", b"\xff\0"] {
            let temporary_key = generate_key_in_same_slot(key, "staged-");
            assert!(temporary_key.starts_with(b"staged-"));
            assert_eq!(redis_keyslot(&temporary_key), redis_keyslot(key));
        }
    }
}
