//! The manifest records the last log segment that must exist, and how the last run of the server ended. Without it,
//! recovery could not distinguish a log that has lost its end from a shorter log.
//!
//! It also records the identity of the directory and of its own file. A copy of the directory may be older than the
//! original, so it must not be trusted to contain every acknowledged add. The file's identity reveals a copy that was
//! restored into the original directory.

use bytes::BufMut;
use sepal_filter::internal::FieldReader;

use super::data_files::DataFiles;
use super::durability::Durability;
use super::error::StorageError;
use super::format::file_names::MANIFEST_FILE;
use super::format::header::FrameKind;
use super::fs::disk::FileIdentity;
use crate::record::LossCause;

const STOPPED_TAG: u8 = 1;
const STARTED_TAG: u8 = 2;
const RESTORED_TAG: u8 = 3;

#[derive(Clone, Copy)]
pub(super) struct Manifest {
    pub last_segment: u64,
    pub run_state: RunState,
    /// Whether the manifest was read from a different file or directory than it was written to.
    pub is_copy: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RunState {
    /// A server stopped cleanly, with all changes up to `end_position` synced.
    Stopped { end_position: u64 },
    /// A server started, and may have crashed at any time since.
    Started { boot_id: u64, durability: Durability },
    /// The directory was initialized from only a snapshot, and no server has served it yet.
    Restored,
}

impl RunState {
    /// Whether unsynced writes may have been dropped or torn. That requires a restart of the machine, because until
    /// then the page cache has every write.
    pub fn may_have_lost_unsynced_writes(self, current_boot_id: u64) -> bool {
        match self {
            Self::Stopped { .. } => false,
            Self::Started { boot_id, .. } => boot_id != current_boot_id || boot_id == 0,
            Self::Restored => true,
        }
    }

    fn encode(self, output: &mut Vec<u8>) {
        match self {
            Self::Stopped { end_position } => {
                output.put_u8(STOPPED_TAG);
                output.put_u64_le(end_position);
            }
            Self::Started { boot_id, durability } => {
                output.put_slice(&[STARTED_TAG, durability as u8]);
                output.put_u64_le(boot_id);
            }
            Self::Restored => output.put_u8(RESTORED_TAG),
        }
    }

    fn decode(fields: &mut FieldReader) -> Option<Self> {
        use Durability::{EverySecond, SnapshotsOnly, Synced, Written};
        match fields.read_u8().ok()? {
            STOPPED_TAG => Some(Self::Stopped { end_position: fields.read_u64().ok()? }),
            STARTED_TAG => {
                let code = fields.read_u8().ok()?;
                let durability = [SnapshotsOnly, Written, EverySecond, Synced]
                    .into_iter()
                    .find(|&mode| mode as u8 == code)?;
                Some(Self::Started { boot_id: fields.read_u64().ok()?, durability })
            }
            RESTORED_TAG => Some(Self::Restored),
            _ => None,
        }
    }
}

impl Manifest {
    pub fn new(last_segment: u64, run_state: RunState) -> Self {
        Self { last_segment, run_state, is_copy: false }
    }

    /// `current_identities` are those of the directory and of the file that `payload` was read from.
    pub fn decode(last_segment: u64, payload: &[u8], current_identities: [FileIdentity; 2]) -> Option<Self> {
        let mut fields = FieldReader::new(payload);
        let run_state = RunState::decode(&mut fields)?;
        // Format 1 ends before or after the directory's inode number. The missing fields read as 0, which is unknown.
        let mut read_field = || if fields.is_empty() { Some(0) } else { fields.read_u64().ok() };
        let mut is_copy = false;
        for current_identity in current_identities {
            let stored_identity = FileIdentity { inode: read_field()?, birth_time: read_field()? };
            is_copy |= current_identity.differs_from(stored_identity);
        }
        fields.is_empty().then_some(Self { last_segment, run_state, is_copy })
    }

    /// Returns why the files may lack acknowledged writes, or `None` if they contain all of them.
    pub fn detect_possible_loss(self, current_boot_id: u64) -> Option<LossCause> {
        match self.run_state {
            _ if self.is_copy => Some(LossCause::RestoredBackup),
            RunState::Restored => Some(LossCause::RestoredBackup),
            RunState::Started { durability: Durability::SnapshotsOnly, .. } => Some(LossCause::NoLog),
            RunState::Stopped { .. } | RunState::Started { durability: Durability::Synced, .. } => None,
            RunState::Started { .. } => self
                .run_state
                .may_have_lost_unsynced_writes(current_boot_id)
                .then_some(LossCause::MachineCrash),
        }
    }

    /// Replaces the manifest file, atomically and durably. Returns `self`.
    pub fn persist(self, files: &DataFiles) -> Result<Self, StorageError> {
        let mut temp_file = files.create_temp_file(MANIFEST_FILE, self.last_segment)?;
        let mut payload = Vec::new();
        self.run_state.encode(&mut payload);
        for identity in [files.disk.identity(), temp_file.writer.file.identity()?] {
            payload.put_u64_le(identity.inode);
            payload.put_u64_le(identity.birth_time);
        }
        temp_file.writer.append_frame(FrameKind::End, 0, 0, &payload)?;
        temp_file.persist()?;
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ORIGINAL: FileIdentity = FileIdentity { inode: 2, birth_time: 100 };

    fn detect_loss(current_directory: FileIdentity) -> Option<LossCause> {
        let mut payload = Vec::new();
        RunState::Started { boot_id: 1, durability: Durability::Synced }.encode(&mut payload);
        payload.extend([ORIGINAL.inode, ORIGINAL.birth_time].map(u64::to_le_bytes).as_flattened().repeat(2));
        Manifest::decode(1, &payload, [current_directory, ORIGINAL]).unwrap().detect_possible_loss(1)
    }

    #[test]
    fn the_root_of_another_file_system_is_a_copy_despite_its_equal_inode() {
        assert_eq!(detect_loss(ORIGINAL), None);
        assert_eq!(detect_loss(FileIdentity { birth_time: 0, ..ORIGINAL }), None);
        assert_eq!(
            detect_loss(FileIdentity { birth_time: 101, ..ORIGINAL }),
            Some(LossCause::RestoredBackup)
        );
    }
}
