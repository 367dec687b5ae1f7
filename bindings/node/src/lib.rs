//! The native addon of the Node.js package. It converts arguments, results and errors, and has no filter logic. The
//! JavaScript in `lib/` validates the types of all arguments, and is the addon's only caller.

#![expect(clippy::needless_pass_by_value, reason = "napi passes strings and objects by value")]

mod batch;
mod error;
mod filter;
#[expect(unsafe_code, reason = "direct Node-API calls for single items")]
mod item_function;
mod mirror;

// Cargo.toml gives the reason for this dependency.
use once_cell as _;
