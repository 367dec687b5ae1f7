//! The HTTP port: unauthenticated health checks, and the metrics and status page, which require a user.
//!
//! It runs on the main thread, locks no stripe on that thread, and changes nothing.

mod filter_stats;
mod filter_stats_scan;
mod key_label;
mod key_search;
mod metrics;
mod page;
mod rate_history;
mod readiness;
mod throttled_scan;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::admission::{RejectionReason, is_protected_mode_active};
use super::listener::AcceptedConnection;
use crate::config::{DEFAULT_USER, User};
use crate::state::ServerState;
use filter_stats_scan::FilterStatsCache;
use key_search::{KeySearcher, SearchQuery};
use metrics::render_metrics;
use page::{CONTENT_SECURITY_POLICY, render_status_page};
use rate_history::RateHistory;
use readiness::{NotReadyReason, check_primary, check_readiness};

pub(super) const MAX_HTTP_CONNECTIONS: usize = 64;
/// A connection carries one request, and is closed after this time.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_HEAD_BYTES: usize = 32 << 10;

const TEXT_CONTENT_TYPE: &str = "text/plain; charset=utf-8";
const HTML_CONTENT_TYPE: &str = "text/html; charset=utf-8";
const METRICS_CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Response = hyper::Response<String>;

pub(super) struct HttpServer {
    server: Arc<ServerState>,
    stats_cache: Arc<FilterStatsCache>,
    rate_history: Arc<RateHistory>,
    key_searcher: KeySearcher,
    connection_permits: Arc<Semaphore>,
}

impl HttpServer {
    /// Starts sampling the rates for the status page, if the HTTP port is enabled.
    pub fn new(server: Arc<ServerState>) -> Self {
        let rate_history = Arc::<RateHistory>::default();
        if server.config.read().http_port.is_enabled() {
            let (rate_history, server) = (Arc::clone(&rate_history), Arc::clone(&server));
            tokio::spawn(async move { rate_history.sample_periodically(&server).await });
        }
        Self {
            server,
            stats_cache: Arc::default(),
            rate_history,
            key_searcher: KeySearcher::new(),
            connection_permits: Arc::new(Semaphore::new(MAX_HTTP_CONNECTIONS)),
        }
    }

    /// Serves a connection in the background, or drops it if there are too many.
    pub fn spawn_connection(
        self: &Arc<Self>,
        AcceptedConnection { socket, is_local, address, .. }: AcceptedConnection,
    ) {
        let Ok(permit) = Arc::clone(&self.connection_permits).try_acquire_owned() else { return };
        let http = Arc::clone(self);
        tokio::spawn(timeout(CONNECTION_TIMEOUT, async move {
            let _permit = permit;
            let (http, address) = (&http, &*address);
            let stream = TokioIo::new(socket.into_stream().await?);
            let service =
                service_fn(
                    |request| async move { Ok::<_, !>(http.respond(request, address, is_local).await) },
                );
            let mut builder = http1::Builder::new();
            builder.keep_alive(false).half_close(true).max_buf_size(MAX_HEAD_BYTES);
            anyhow::Ok(builder.serve_connection(stream, service).await?)
        }));
    }

    async fn respond(&self, request: Request<Incoming>, client_address: &str, is_local: bool) -> Response {
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            return with_header(
                create_text_response(StatusCode::METHOD_NOT_ALLOWED, "read-only"),
                header::ALLOW,
                "GET, HEAD",
            );
        }
        let is_status_page = match request.uri().path() {
            "/healthz" => return create_text_response(StatusCode::OK, "ok"),
            "/readyz" => return create_check_response(check_readiness(&self.server), "ready"),
            "/primary" => return create_check_response(check_primary(&self.server), "primary"),
            "/metrics" => false,
            "/" => true,
            _ => {
                return create_text_response(
                    StatusCode::NOT_FOUND,
                    "try /, /metrics, /healthz, /readyz or /primary",
                );
            }
        };
        if is_protected_mode_active(&self.server) && !(is_local && is_host_header_safe(request.headers())) {
            return create_text_response(StatusCode::FORBIDDEN, &RejectionReason::ProtectedMode.to_string());
        }
        let Some(user) = self
            .server
            .users
            .load()
            .anonymous_user()
            .or_else(|| self.authenticate_request(client_address, request.headers()))
        else {
            let response =
                create_text_response(StatusCode::UNAUTHORIZED, "a user name and password are required");
            return with_header(
                response,
                header::WWW_AUTHENTICATE,
                "Basic realm=\"Sepal\", charset=\"UTF-8\"",
            );
        };
        let response = if is_status_page {
            self.serve_status_page(&user, request.uri().query().unwrap_or_default()).await
        } else {
            self.serve_metrics(&user).await
        };
        response.unwrap_or_else(|error| {
            create_text_response(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string())
        })
    }

    async fn serve_metrics(&self, user: &User) -> anyhow::Result<Response> {
        let scan = self.stats_cache.get_or_refresh(&self.server).await;
        let body = render_metrics(&self.server, user, scan.as_deref())?;
        Ok(create_response(StatusCode::OK, METRICS_CONTENT_TYPE, body))
    }

    async fn serve_status_page(&self, user: &Arc<User>, query_string: &str) -> anyhow::Result<Response> {
        let server = &self.server;
        let (scan, search) = match SearchQuery::parse(query_string) {
            Err(error) => return Ok(create_text_response(StatusCode::BAD_REQUEST, &error.to_string())),
            // While the data is loading, a search would report existing keys as missing.
            Ok(Some(query)) if server.storage.get().is_some() => {
                (None, Some(self.key_searcher.find_filters(server, user, query).await?))
            }
            Ok(_) => (self.stats_cache.get_or_refresh(server).await, None),
        };
        let body = render_status_page(server, user, &self.rate_history, scan.as_deref(), search.as_ref())?;
        Ok(create_response(StatusCode::OK, HTML_CONTENT_TYPE, body))
    }

    /// Checks Basic credentials. An empty name means the default user.
    fn authenticate_request(&self, client_address: &str, headers: &HeaderMap) -> Option<Arc<User>> {
        let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        if !scheme.eq_ignore_ascii_case("Basic") {
            return None;
        }
        let credentials = BASE64_STANDARD.decode(encoded).ok()?;
        let mut parts = credentials.splitn(2, |&byte| byte == b':');
        let name = parts.next().filter(|name| !name.is_empty()).unwrap_or(DEFAULT_USER.as_bytes());
        self.server.authenticate(client_address, name, parts.next()?)
    }
}

/// Guards against DNS rebinding: a web site can resolve its own name to 127.0.0.1, and its scripts could then
/// read the responses. Only `localhost` and IP addresses are accepted.
fn is_host_header_safe(headers: &HeaderMap) -> bool {
    headers.get(header::HOST).is_none_or(|host| {
        Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
            let host = authority.host().trim_matches(['[', ']']);
            host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok()
        })
    })
}

fn create_check_response(result: Result<(), NotReadyReason>, success_line: &str) -> Response {
    match result {
        Ok(()) => create_text_response(StatusCode::OK, success_line),
        Err(reason) => create_text_response(StatusCode::SERVICE_UNAVAILABLE, &reason.to_string()),
    }
}

fn create_text_response(status: StatusCode, line: &str) -> Response {
    create_response(status, TEXT_CONTENT_TYPE, format!("{line}\n"))
}

fn create_response(status: StatusCode, content_type: &'static str, body: String) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY.as_str()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    headers.into_iter().fold(response, |response, (name, value)| with_header(response, name, value))
}

fn with_header(mut response: Response, name: HeaderName, value: &'static str) -> Response {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}
