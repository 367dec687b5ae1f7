//! The connection to a migration's target, with the database that it has selected.

use crate::cli::client::{Client, ClientError};

pub(super) struct Target {
    pub client: Client,
    db: u32,
    /// Whether keys that exist on the target are overwritten.
    pub replace: bool,
}

impl Target {
    pub fn new(client: Client, replace: bool) -> Self {
        Self { client, db: 0, replace }
    }

    pub fn select_database(&mut self, db: u32) -> Result<(), ClientError> {
        if self.db != db {
            self.client.select_database(db)?;
            self.db = db;
        }
        Ok(())
    }
}
