//! The commands that concern connections.

use super::shorthand::{ADMIN, LOADING, META, NO_AUTH, NO_FLAGS, NO_KEYS, UNQUEUED};
use crate::command::definition::{CommandDefinition, define, define_container};
use crate::command::handlers::{auth, client, connection, tracking, wait};
use crate::command::hints::Tip;

#[rustfmt::skip]
pub(super) fn define_connection_commands() -> Vec<CommandDefinition> {
    vec![
        define("hello", -1, META | NO_AUTH, NO_KEYS, connection::handle_hello)
            .doc("[protover] [AUTH username password] [SETNAME name]", "Chooses the protocol version"),
        define("auth", -2, META | NO_AUTH, NO_KEYS, auth::handle_auth).doc("[username] password", "Logs in"),
        define("ping", -1, NO_FLAGS, NO_KEYS, connection::handle_ping).doc("[message]", "Answers once the data is loaded")
            .tips(&[Tip::AllShards, Tip::AllSucceeded]),
        define("echo", 2, LOADING, NO_KEYS, connection::handle_echo).doc("message", "Returns the message"),
        define("select", 2, LOADING, NO_KEYS, connection::handle_select).doc("index", "Chooses a database"),
        define("reset", 1, LOADING | UNQUEUED | NO_AUTH, NO_KEYS, connection::handle_reset)
            .doc("", "Resets the connection state"),
        define("quit", -1, LOADING | UNQUEUED | NO_AUTH, NO_KEYS, connection::handle_quit)
            .doc("", "Closes the connection"),
        define("wait", 3, NO_FLAGS, NO_KEYS, wait::handle_wait)
            .doc("numreplicas timeout", "Waits until enough replicas have the connection's writes")
            .tips(&[Tip::AllShards, Tip::Minimum]),
        define_container("client", "Describes and manages connections", vec![
            define("client|id", 2, META, NO_KEYS, client::handle_client_id).doc("", "Returns the connection's id"),
            define("client|setname", 3, META, NO_KEYS, client::handle_client_setname).doc("name", "Names the connection")
                .tips(&[Tip::AllNodes, Tip::AllSucceeded]),
            define("client|getname", 2, META, NO_KEYS, client::handle_client_getname).doc("", "Returns the connection's name"),
            define("client|setinfo", 4, META, NO_KEYS, client::handle_client_setinfo).doc("LIB-NAME|LIB-VER value", "Sets the client library's name or version")
                .tips(&[Tip::AllNodes, Tip::AllSucceeded]),
            define("client|no-evict", 3, META, NO_KEYS, client::handle_ignored_client_mode).doc("ON|OFF", "Has no effect"),
            define("client|no-touch", 3, META, NO_KEYS, client::handle_ignored_client_mode).doc("ON|OFF", "Has no effect"),
            define("client|tracking", -3, META, NO_KEYS, tracking::handle_client_tracking)
                .doc("ON|OFF [OPTIN|OPTOUT] [NOLOOP]", "Sends invalidation messages for the keys that the connection reads"),
            define("client|caching", 3, META, NO_KEYS, tracking::handle_client_caching).doc("YES|NO", "Chooses whether the next command is tracked"),
            define("client|trackinginfo", 2, META, NO_KEYS, tracking::handle_client_trackinginfo).doc("", "Describes the connection's tracking"),
            define("client|getredir", 2, META, NO_KEYS, tracking::handle_client_getredir).doc("", "Returns 0 if tracking is on, and otherwise -1"),
            define("client|info", 2, META, NO_KEYS, client::handle_client_info).doc("", "Describes the connection")
                .tips(&[Tip::NondeterministicOutput]),
            define("client|list", -2, META | ADMIN, NO_KEYS, client::handle_client_list).doc("[TYPE type] [ID id...]", "Describes connections")
                .tips(&[Tip::NondeterministicOutput]),
            define("client|kill", -3, META | ADMIN, NO_KEYS, client::handle_client_kill)
                .doc("[ID id] [ADDR ip:port] [LADDR ip:port] [TYPE type] [USER name] [SKIPME yes/no]", "Closes connections"),
        ]),
    ]
}
