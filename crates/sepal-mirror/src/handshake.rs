//! The RESP commands that precede a stream: authentication, the discovery of other nodes, and `BF.MIRROR`.

use sepal_filter::internal::MIRROR_PROTOCOL_VERSION;
use sepal_net::{Address, Endpoint, parse_redirect};

use crate::connection::Connection;
use crate::error::{Error, extract_code};
use crate::filter_copy::StreamPosition;
use crate::resp::{Reply, call};

/// The number of other nodes that a mirror remembers.
const MAX_KNOWN_NODES: usize = 32;

/// Why a node does not feed the mirror, and which node may.
pub(crate) struct Failure {
    pub error: Error,
    pub redirect: Option<Address>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, redirect: None }
    }
}

impl Failure {
    /// `message` is an error reply from `endpoint`.
    pub fn from_reply(message: &str, endpoint: &Endpoint) -> Self {
        let redirect = parse_redirect(message).map(|(host, port)| endpoint.with_address(host, port).address);
        Self { error: Error::from_reply(message), redirect }
    }
}

/// The arguments of `BF.MIRROR`.
pub(crate) struct StreamRequest<'a> {
    pub key: &'a [u8],
    pub is_leased: bool,
    pub mirror_id: u64,
    pub resume_position: Option<StreamPosition>,
}

pub(crate) struct Handshake<'a, 'c> {
    pub connection: &'a mut Connection<'c>,
    pub endpoint: &'a Endpoint,
}

impl Handshake<'_, '_> {
    /// On success, the connection carries the stream. Updates `known_nodes` with those that the server names.
    pub fn run(mut self, request: &StreamRequest, known_nodes: &mut Vec<Address>) -> Result<(), Failure> {
        self.authenticate()?;
        if self.endpoint.database != 0 {
            self.call_expecting_ok(&[b"SELECT", self.endpoint.database.to_string().as_bytes()])?;
        }
        let (primary, mut nodes) = self.fetch_role()?;
        nodes.extend(self.fetch_cluster_nodes()?);
        let result = self.request_stream(request);
        // Only a primary's list is complete. A replica may name nothing but a primary that has died.
        if result.is_ok() && !nodes.is_empty() {
            known_nodes.clear();
        }
        nodes.insert(0, self.endpoint.address.clone());
        known_nodes.retain(|node| !nodes.contains(node));
        known_nodes.splice(..0, nodes);
        known_nodes.truncate(MAX_KNOWN_NODES);
        result.map_err(|failure| {
            // A replica in Sentinel mode sends no redirect.
            let primary = primary.filter(|_| !failure.error.is_persistent());
            Failure { redirect: failure.redirect.or(primary), ..failure }
        })
    }

    fn authenticate(&mut self) -> Result<(), Error> {
        let Endpoint { user, password: Some(password), .. } = self.endpoint else { return Ok(()) };
        let arguments: Vec<&[u8]> =
            [&b"AUTH"[..]].into_iter().chain(user.as_deref()).chain([&**password]).collect();
        match self.call(&arguments)? {
            // A server at its connection limit sends this text before it has read the request.
            Reply::Error(message) if message == "ERR max number of clients reached" => {
                Err(Error::Server(message))
            }
            Reply::Error(message) => Err(Error::PasswordRejected { code: extract_code(&message).into() }),
            _ => Ok(()),
        }
    }

    /// Returns the node's primary if it is a replica, and the other nodes that `ROLE` names.
    fn fetch_role(&mut self) -> Result<(Option<Address>, Vec<Address>), Error> {
        let parse_node = |endpoint: &Endpoint, fields: &[Reply]| match fields {
            [host, port, ..] => parse_address(endpoint, host.as_text(), port.as_text()),
            _ => None,
        };
        Ok(match self.call(&[b"ROLE"])?.as_array() {
            [role, fields @ ..] if role.as_text() == "slave" => {
                let primary = parse_node(self.endpoint, fields);
                (primary.clone(), primary.into_iter().collect())
            }
            [_, _, replicas] => {
                let replicas = replicas.as_array().iter();
                (None, replicas.filter_map(|replica| parse_node(self.endpoint, replica.as_array())).collect())
            }
            _ => (None, Vec::new()),
        })
    }

    /// Returns no node outside cluster mode, where `CLUSTER NODES` would add to the server's count of errors.
    fn fetch_cluster_nodes(&mut self) -> Result<Vec<Address>, Error> {
        if !self.call(&[b"HELLO"])?.as_array().iter().any(|field| field.as_text() == "cluster") {
            return Ok(Vec::new());
        }
        let reply = self.call(&[b"CLUSTER", b"NODES"])?;
        let parse_line = |line: &str| {
            let (host, port) = line.split([' ', '@']).nth(1)?.rsplit_once(':')?;
            parse_address(self.endpoint, host.trim_matches(['[', ']']), port)
        };
        Ok(reply.as_text().lines().filter_map(parse_line).collect())
    }

    fn request_stream(&mut self, request: &StreamRequest) -> Result<(), Failure> {
        let mut words = vec![
            MIRROR_PROTOCOL_VERSION.to_string(),
            if request.is_leased { "LEASED" } else { "UNLEASED" }.into(),
            request.mirror_id.to_string(),
        ];
        if let Some(StreamPosition { stream_id, sequence }) = request.resume_position {
            words.extend([stream_id.to_string(), sequence.to_string()]);
        }
        let mut arguments = vec![b"BF.MIRROR", request.key];
        arguments.extend(words.iter().map(String::as_bytes));
        self.call_expecting_ok(&arguments)
    }

    fn call_expecting_ok(&mut self, arguments: &[&[u8]]) -> Result<(), Failure> {
        match self.call(arguments)? {
            Reply::Error(message) => Err(Failure::from_reply(&message, self.endpoint)),
            reply if reply.as_text() == "OK" => Ok(()),
            _ => Err(Error::Protocol("a reply is neither OK nor an error".into()).into()),
        }
    }

    fn call(&mut self, arguments: &[&[u8]]) -> Result<Reply, Error> {
        call(self.connection, arguments, self.endpoint.timeout)
    }
}

/// Returns `None` for port 0, which stands for an unknown node.
fn parse_address(endpoint: &Endpoint, host: &str, port: &str) -> Option<Address> {
    let port = port.parse().ok().filter(|&port| port != 0)?;
    Some(endpoint.with_address(host, port).address)
}
