//! One row of the settings table.

use crate::config::error::ValueError;
use crate::config::settings::Config;

pub(crate) struct Setting {
    pub name: &'static str,
    pub help: &'static str,
    pub mutability: Mutability,
    /// Returns no part of a secret.
    pub get: fn(&Config) -> String,
    pub(in crate::config) set: fn(&mut Config, &str) -> Result<(), ValueError>,
}

/// What it takes to change a setting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mutability {
    Restart,
    /// A reload, but not `CONFIG SET`: a client must not control passwords, paths or who may connect.
    Reload,
    /// `CONFIG SET` or a reload.
    Runtime,
}

impl Setting {
    pub fn differs(&self, first: &Config, second: &Config) -> bool {
        match self.name {
            // The getters of these settings return the same text for different secrets.
            "requirepass" => first.requirepass != second.requirepass,
            "etcd" => first.cluster.etcd != second.cluster.etcd,
            _ => (self.get)(first) != (self.get)(second),
        }
    }
}
