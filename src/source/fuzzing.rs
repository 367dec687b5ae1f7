//! The part of the `scanner` fuzz target that needs this module's private decoders.

use super::key_type::KeyType;
use super::postgres::{ReplicationMessage, TupleValue};

/// Decodes `data` as a message of a replication stream, and each of its values as a key of every type.
pub(crate) fn exercise_replication_message(data: &[u8]) {
    let Some(ReplicationMessage::NewRow { tuple, .. }) = ReplicationMessage::decode(data) else { return };
    for value in (0..).map_while(|index| tuple.get_value(index)) {
        let TupleValue::Text(text) = value else { continue };
        for key_type in [KeyType::Integer, KeyType::Uuid, KeyType::Text, KeyType::PaddedText] {
            let _ = key_type.normalize_key(text);
        }
    }
}
