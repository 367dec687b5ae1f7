//! The settings table: the name, help text, getter and setter of each setting.

mod clients;
mod cluster;
mod filters;
mod listeners;
mod server;
mod setting;

use std::sync::LazyLock;

pub(crate) use setting::{Mutability, Setting};

pub(crate) static SETTINGS: LazyLock<Vec<&'static Setting>> = LazyLock::new(|| {
    [listeners::SETTINGS, clients::SETTINGS, server::SETTINGS, filters::SETTINGS, cluster::SETTINGS]
        .into_iter()
        .flatten()
        .collect()
});

impl Setting {
    pub fn find(name: &str) -> Option<&'static Self> {
        SETTINGS.iter().copied().find(|setting| setting.name.eq_ignore_ascii_case(name))
    }
}
