//! An authenticated session, which waits for a loading server and follows a cluster's redirects.

use std::borrow::Borrow;
use std::time::{Duration, Instant};
use std::{mem, thread};

use sepal_net::{Connector, Endpoint, Stream};

use super::batch::{Batch, BatchResults};
use super::connection::Connection;
use super::error::{ClientError, ErrorReply};
use super::family::KeyType;
use super::reply::Reply;
use super::request::Request;
use crate::cli::output::print_message;

const MAX_REDIRECTS: usize = 8;
const REDIRECT_DELAY_STEP: Duration = Duration::from_millis(50);
/// A long pipeline is sent in parts, so that the server runs one part while the client encodes or decodes another.
const REQUESTS_PER_WRITE: usize = 64;
const LOADING_RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub struct Client {
    endpoint: Endpoint,
    connection: Connection,
    /// The connections to the other cluster nodes that this client has used.
    idle_connections: Vec<(Endpoint, Connection)>,
}

impl Client {
    /// Connects, authenticates and selects the database.
    pub fn connect(endpoint: Endpoint) -> Result<Self, ClientError> {
        let address = endpoint.address.to_string();
        let stream = Connector::prepare(&endpoint).and_then(Connector::connect);
        let result = stream.map_err(ClientError::from).and_then(|stream| {
            let mut client =
                Self { endpoint, connection: Connection::new(stream), idle_connections: Vec::new() };
            client.authenticate()?;
            if client.endpoint.database != 0 {
                client.select_database(client.endpoint.database)?;
            }
            Ok(client)
        });
        result.map_err(|error| ClientError::Connect { address, source: error.into() })
    }

    fn authenticate(&mut self) -> Result<(), ClientError> {
        let Some(password) = &self.endpoint.password else { return Ok(()) };
        let request = Request::new("AUTH").args(&self.endpoint.user).arg(password);
        self.call(&request).map_err(|error| match error.as_error_reply() {
            Some(reply) => ClientError::PasswordRejected { code: reply.code().into() },
            None => error,
        })?;
        Ok(())
    }

    /// The endpoint of the node that receives the next request.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Returns the byte stream, for a reply that is not in the Redis protocol. Earlier replies must have been read.
    pub fn into_stream(self) -> Box<dyn Stream> {
        self.connection.into_stream()
    }

    pub fn select_database(&mut self, database: u32) -> Result<(), ClientError> {
        self.call(&Request::new("SELECT").integer_arg(database))?;
        Ok(())
    }

    /// Sends `request` and reads its reply. After a redirect, the client stays with the node that has answered.
    pub fn call(&mut self, request: &Request) -> Result<Reply, ClientError> {
        let mut redirect_count = 0;
        loop {
            match self.call_current_node(request) {
                Err(ClientError::ErrorReply(reply)) if reply.parse_redirect().is_some() => {
                    self.follow_redirect(&reply, &mut redirect_count)?;
                }
                result => return result,
            }
        }
    }

    /// Retries until the endpoint's timeout while the server replies `LOADING`.
    fn call_current_node(&mut self, request: &Request) -> Result<Reply, ClientError> {
        let mut loading_since = None;
        loop {
            self.send_request(request, &Batch::default())?;
            match self.read_reply() {
                Err(ClientError::ErrorReply(reply)) if reply.code() == "LOADING" => {}
                Err(ClientError::ErrorReply(reply)) if reply.code() == "NOAUTH" => {
                    return Err(ClientError::PasswordRequired(reply));
                }
                result => return result,
            }
            let loading_since = loading_since.get_or_insert_with(|| {
                print_message(format_args!("Waiting for {} to load its data.", self.endpoint.address));
                Instant::now()
            });
            if loading_since.elapsed() > self.endpoint.timeout {
                return Err(ClientError::LoadingTimeout);
            }
            thread::sleep(LOADING_RETRY_INTERVAL);
        }
    }

    /// Sends all `requests` in one round trip, and returns their replies in order. No request is retried.
    pub fn call_pipelined(
        &mut self,
        requests: impl IntoIterator<Item = impl Borrow<Request>>,
    ) -> Result<Vec<Result<Reply, ErrorReply>>, ClientError> {
        let no_items = Batch::default();
        let mut request_count = 0;
        for request in requests {
            self.queue_request(request.borrow(), &no_items);
            request_count += 1;
            if request_count % REQUESTS_PER_WRITE == 0 {
                self.connection.flush()?;
            }
        }
        self.connection.flush()?;
        let mut replies = Vec::with_capacity(request_count);
        for _ in 0..request_count {
            replies.push(match self.read_reply() {
                Err(ClientError::ErrorReply(reply)) => Err(reply),
                result => Ok(result?),
            });
        }
        Ok(replies)
    }

    /// Like [`call_pipelined`](Self::call_pipelined), for keys that may belong to different nodes. The redirected
    /// requests are sent again to the owner of the first of them, so there is one pipeline per node. The client then
    /// returns to its current node.
    pub fn call_routed(
        &mut self,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<Vec<Result<Reply, ErrorReply>>, ClientError> {
        let requests: Vec<_> = requests.into_iter().collect();
        let mut replies = self.call_pipelined(&requests)?;
        let original_endpoint = self.endpoint.clone();
        let get_redirect = |reply: &Result<Reply, ErrorReply>| {
            reply.as_ref().err().filter(|reply| reply.parse_redirect().is_some()).cloned()
        };
        for first_index in 0..requests.len() {
            let mut redirect_count = 0;
            while let Some(redirect) = get_redirect(&replies[first_index]) {
                self.follow_redirect(&redirect, &mut redirect_count)?;
                let indexes: Vec<_> = (first_index..requests.len())
                    .filter(|&index| get_redirect(&replies[index]).is_some())
                    .collect();
                let new_replies = self.call_pipelined(indexes.iter().map(|&index| &requests[index]))?;
                for (index, reply) in indexes.into_iter().zip(new_replies) {
                    replies[index] = reply;
                }
            }
        }
        self.switch_endpoint(original_endpoint)?;
        Ok(replies)
    }

    pub fn fetch_key_type(&mut self, key: &[u8]) -> Result<KeyType, ClientError> {
        Ok(KeyType::from_name(self.call(&Request::new("TYPE").arg(key))?.into_text()?))
    }

    pub fn has_key(&mut self, key: &[u8]) -> Result<bool, ClientError> {
        Ok(self.call(&Request::new("EXISTS").arg(key))?.into_integer()? == 1)
    }

    /// Switches to the node that owns `key`, and returns the type of `key`.
    pub fn route_to_key(&mut self, key: &[u8]) -> Result<KeyType, ClientError> {
        self.fetch_key_type(key)
    }

    /// Switches to the node that `redirect` names. `redirect_count` counts the redirects of one request.
    pub fn follow_redirect(
        &mut self,
        redirect: &ErrorReply,
        redirect_count: &mut usize,
    ) -> Result<(), ClientError> {
        let (host, port) = redirect.parse_redirect().ok_or_else(|| redirect.clone())?;
        if *redirect_count == MAX_REDIRECTS {
            return Err(ClientError::TooManyRedirects { redirect_count: MAX_REDIRECTS });
        }
        // Two nodes name each other while only one of them knows of a move.
        thread::sleep(REDIRECT_DELAY_STEP * redirect_count.saturating_sub(1) as u32);
        *redirect_count += 1;
        self.switch_endpoint(self.endpoint.with_address(host, port))
    }

    /// Sends later requests to `endpoint`, and keeps the current connection for a later switch back.
    pub fn switch_endpoint(&mut self, endpoint: Endpoint) -> Result<(), ClientError> {
        if endpoint.address == self.endpoint.address {
            return Ok(());
        }
        let idle_index = self.idle_connections.iter().position(|(idle, _)| idle.address == endpoint.address);
        let (endpoint, connection) = match idle_index {
            Some(index) => self.idle_connections.swap_remove(index),
            None => Self::connect(endpoint).map(|client| (client.endpoint, client.connection))?,
        };
        let previous_endpoint = mem::replace(&mut self.endpoint, endpoint);
        let previous_connection = mem::replace(&mut self.connection, connection);
        self.idle_connections.push((previous_endpoint, previous_connection));
        Ok(())
    }

    /// Buffers `request`, with `items` as its last arguments, until the next [`Self::send_request`].
    pub fn queue_request(&mut self, request: &Request, items: &Batch) {
        self.connection.queue_request(request, items);
    }

    /// Sends `request`, with `items` as its last arguments, without waiting for the reply.
    pub fn send_request(&mut self, request: &Request, items: &Batch) -> Result<(), ClientError> {
        self.queue_request(request, items);
        self.connection.flush()
    }

    /// Reads the reply to the oldest request in flight.
    pub fn read_reply(&mut self) -> Result<Reply, ClientError> {
        self.connection.read_reply()
    }

    /// Reads the reply to the oldest request in flight, which had a batch of `item_count` items.
    pub fn read_batch_results(&mut self, item_count: usize) -> Result<BatchResults, ClientError> {
        self.connection.read_batch_results(item_count)
    }
}
