//! `BF.MIRROR`: turns the connection into the stream of one mirror. `docs/mirror-protocol.md` describes it.

use std::sync::Arc;

use redis_protocol::redis_keyslot;
use sepal_filter::internal::MIRROR_PROTOCOL_VERSION;

use crate::cluster::RoleGuard;
use crate::command::arguments::matches_keyword;
use crate::command::context::Context;
use crate::command::deferred::Suspension;
use crate::command::error::{CommandError, CommandResult, MirrorError};
use crate::command::mirror_access::MirrorAccess;
use crate::command::mirror_session::{MirrorSession, check_primary_route};
use crate::command::preconditions::{check_role, log_denial};
use crate::config::Role;
use crate::keyspace::{MirrorOptions, MirrorStream, check_key_length};
use crate::resp::Args;

/// A leased mirror can delay the key's writers, so its user must be one of them.
const LEASE_ROLE: Role = Role::Add;

pub fn handle_bf_mirror(cx: &mut Context, args: Args) -> CommandResult {
    let options = parse_options(args)?;
    let is_leased = options.leased_mirror_id.is_some();
    let user = Arc::clone(cx.require_user()?);
    let required_role = if is_leased { LEASE_ROLE } else { Role::Read };
    check_role(&user, "bf.mirror leased", required_role)
        .inspect_err(|error| log_denial(cx, "bf.mirror", error))?;
    let key = cx.key_ref(args.at(1));
    check_key_length(key)?;
    let slot = redis_keyslot(key.bytes);
    cx.role.map_or(Ok(()), |role| check_primary_route(role, slot))?;

    let max_count = cx.server.config.read().max_mirrors;
    let stream = MirrorStream::open(&cx.server.keyspace, key, &options, max_count)
        .ok_or(MirrorError::TooManyMirrors { max_count })?;
    let replication = cx.role.and_then(RoleGuard::primary).map(|primary| Arc::clone(&primary.progress));
    cx.client.info.set_mirror_mode(if is_leased { "leased" } else { "unleased" });
    cx.replies.write_ok();
    let settings_generation = cx.client.settings_generation;
    let access = Arc::new(MirrorAccess { user, settings_generation, key: key.bytes.into(), required_role });
    let session = MirrorSession { stream, replication, access, slot, is_leased };
    cx.pending_reply = Some(Box::new(Suspension::Mirror(Box::new(session))));
    Ok(())
}

fn parse_options(args: Args) -> CommandResult<MirrorOptions> {
    let parse_number = |index| -> CommandResult<u64> {
        let text = str::from_utf8(args.at(index)).ok();
        text.and_then(|text| text.parse().ok()).ok_or_else(|| CommandError::NotAnInteger.into())
    };
    let version = parse_number(2)?;
    if version != MIRROR_PROTOCOL_VERSION {
        return Err(MirrorError::UnsupportedVersion(version).into());
    }
    let is_leased = matches_keyword(args.at(3), "LEASED");
    if !is_leased && !matches_keyword(args.at(3), "UNLEASED") {
        return Err(CommandError::Syntax.into());
    }
    let resume_from = match args.len() {
        5 => None,
        7 => Some((parse_number(5)?, parse_number(6)?)),
        _ => return Err(CommandError::Syntax.into()),
    };
    Ok(MirrorOptions { leased_mirror_id: is_leased.then_some(parse_number(4)?), resume_from })
}
