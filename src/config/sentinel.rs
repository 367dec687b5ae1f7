//! The settings of the port on which a node answers as a Sentinel.

use super::port::Port;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SentinelSettings {
    pub port: Port,
    pub announced_port: Port,
    /// Whether clients must authenticate if they must on the data port.
    pub requires_auth: bool,
}

impl Default for SentinelSettings {
    fn default() -> Self {
        Self { port: Port::Off, announced_port: Port::Auto, requires_auth: true }
    }
}

impl SentinelSettings {
    /// Returns the port that other Sentinels list for this node, or `None` if the listener is not open.
    pub fn get_public_port(self) -> Option<u16> {
        self.port.number().map(|bound_port| self.announced_port.number().unwrap_or(bound_port))
    }
}
