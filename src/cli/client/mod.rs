//! The blocking RESP2 client that the subcommands use.
//!
//! A request is retried only if the server has replied that it did not execute it. No error contains a password.

mod args;
mod batch;
mod connection;
mod encoding;
mod error;
mod family;
mod info;
mod primary;
mod remote_filter;
mod reply;
mod request;
mod scan;
mod session;
mod shard_map;

pub(super) use sepal_net::{Endpoint, Stream};

pub(super) use self::args::{ConnectionArgs, TlsArgs};
pub(super) use self::batch::{Batch, BatchResults, ItemRejection};
pub(super) use self::error::{ClientError, ErrorReply};
pub(super) use self::family::{KeyType, UnsupportedSource};
pub(super) use self::info::ServerInfo;
pub(super) use self::remote_filter::RemoteFilter;
pub(super) use self::reply::Reply;
pub(super) use self::request::Request;
pub(super) use self::scan::{KEYS_PER_SCAN, ScanCursor, ScanPage};
pub(super) use self::session::Client;
pub(super) use self::shard_map::{Shard, ShardMap};
