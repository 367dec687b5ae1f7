//! Finds the primary of a cluster in Sentinel mode, whose nodes send no redirects.

use sepal_net::Endpoint;

use super::error::ClientError;
use super::info::ServerInfo;
use super::reply::Reply;
use super::request::Request;
use super::session::Client;
use crate::cli::output::print_message;

impl Client {
    /// Connects to `endpoint`, or to the primary if `endpoint` is a replica or a spare in Sentinel mode.
    pub fn connect_to_primary(endpoint: Endpoint) -> Result<Self, ClientError> {
        let mut client = Self::connect(endpoint)?;
        let Some(primary) = client.find_other_primary()? else { return Ok(client) };
        let primary_client = Self::connect(primary)?;
        print_message(format_args!(
            "Using the primary {} instead of {}.",
            primary_client.endpoint().address,
            client.endpoint().address
        ));
        Ok(primary_client)
    }

    fn find_other_primary(&mut self) -> Result<Option<Endpoint>, ClientError> {
        let mut role_fields = match self.call(&Request::new("ROLE")) {
            // A proxy may lack the command, and a Redis user may not be allowed to run it.
            Err(ClientError::ErrorReply(_)) => return Ok(None),
            reply => reply?.into_array()?.into_iter(),
        };
        match role_fields.next().map(Reply::into_text).transpose()?.as_deref() {
            Some("slave") => {}
            Some("sentinel") => return Err(ClientError::SentinelPort),
            _ => return Ok(None),
        }
        // A user who names a Redis replica may intend to keep the load off its primary.
        let info = match ServerInfo::fetch(self, "default") {
            Err(ClientError::ErrorReply(_)) => return Ok(None),
            info => info?,
        };
        if !info.is_sepal() || info.is_cluster_node() {
            return Ok(None);
        }
        match info.parse_field("master_port")? {
            0 => Err(ClientError::NoPrimary),
            port => Ok(Some(self.endpoint().with_address(&info.parse_field::<String>("master_host")?, port))),
        }
    }
}
