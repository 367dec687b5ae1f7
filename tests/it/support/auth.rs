//! Test users and their credentials.

use super::client::Client;
use super::server::Server;

/// A configuration with one user for each role. A user's password is `NAME-secret`.
pub const USERS_CONFIG: &str = r#"
    [users.boss]
    password = "boss-secret"
    role = "admin"
    [users.shop]
    password = "shop-secret"
    role = "write"
    keys = ["shop:*", "shared"]
    [users.viewer]
    password = "viewer-secret"
    role = "read"
"#;

pub fn log_in(server: &Server, user: &str) -> Client {
    let mut client = server.connect();
    client.assert_ok(&format!("AUTH {user} {user}-secret"));
    client
}
