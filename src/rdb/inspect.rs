//! Determines the type of the value in a `DUMP` payload, without verifying or loading it.

use sepal_filter::internal::Family;

use super::error::RdbError;
use super::file::{MODULE_TYPE, STRING_TYPE, read_payload_type_code};
use super::input::Input;
use super::module::ModuleId;
use super::redisbloom::{FilterType, read_filter};

pub enum PayloadType {
    /// `lacks_items` is set for a cuckoo filter that has fewer fingerprints than its header counts, as it has until
    /// its last chunk has been loaded.
    Filter {
        family: Family,
        lacks_items: bool,
    },
    String {
        byte_count: u64,
    },
    Other,
}

/// Returns `Other` for an invalid payload.
pub fn inspect_payload(payload: &[u8]) -> PayloadType {
    read_payload_type(&mut Input::new(payload)).unwrap_or(PayloadType::Other)
}

fn read_payload_type(input: &mut Input<&[u8]>) -> Result<PayloadType, RdbError> {
    let code = read_payload_type_code(input)?;
    if code == STRING_TYPE {
        return Ok(PayloadType::String { byte_count: input.read_string_chunks(|_| Ok::<_, RdbError>(()))? });
    }
    if code != MODULE_TYPE {
        return Ok(PayloadType::Other);
    }
    match FilterType::from_module_id(ModuleId(input.read_length()?)) {
        Some(filter_type @ FilterType::RedisBloom { family: Family::Cuckoo, .. }) => {
            let mut fingerprint_count = 0;
            let header = read_filter(input, filter_type, |slots| {
                fingerprint_count += slots.iter().filter(|&&slot| slot != 0).count() as u64;
                Ok::<_, RdbError>(())
            })?;
            let item_count =
                header.ok().and_then(|header| header.first_chunk().copied()).map(u64::from_le_bytes);
            Ok(PayloadType::Filter {
                family: Family::Cuckoo,
                lacks_items: item_count > Some(fingerprint_count),
            })
        }
        Some(FilterType::RedisBloom { family, .. }) => Ok(PayloadType::Filter { family, lacks_items: false }),
        _ => Ok(PayloadType::Other),
    }
}
