//! The value of a port setting.

use std::fmt;
use std::str::FromStr;

use super::error::ValueError;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Port {
    /// Also written as 0, as in Redis.
    Off,
    /// The server chooses the port when it starts.
    #[default]
    Auto,
    Fixed(u16),
}

impl Port {
    pub fn is_enabled(self) -> bool {
        self != Self::Off
    }

    /// The port number, which an `Auto` port has only once its listener is open.
    pub fn number(self) -> Option<u16> {
        if let Self::Fixed(number) = self { Some(number) } else { None }
    }
}

impl FromStr for Port {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        match (text.to_ascii_lowercase().as_str(), text.parse()) {
            ("" | "off", _) | (_, Ok(0)) => Ok(Self::Off),
            ("auto", _) => Ok(Self::Auto),
            (_, Ok(number)) => Ok(Self::Fixed(number)),
            (_, Err(_)) => Err(ValueError::Port),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Off => f.write_str("off"),
            Self::Auto => f.write_str("auto"),
            Self::Fixed(number) => number.fmt(f),
        }
    }
}
