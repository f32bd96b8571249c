//! From a request to its response.

use super::auth::{PasswordChecker, Verdict};
use super::config::Policy;
use super::peers::{Peer, Peers};
use super::render::{Document, Encoding, Refusal, Renderer};
use super::security::Security;
use crate::collector::Sources;
use crate::error::Error;
use crate::nvml::{Readiness, Watcher};
use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, StatusCode, Uri};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

type Response = hyper::Response<Full<Bytes>>;

const HEALTHY: &str = "/-/healthy";
const READY: &str = "/-/ready";

/// Checks the path of the metrics, and adds its leading slash if that is missing.
pub fn telemetry_path(given: &str) -> Result<String, Error> {
    let path = format!("/{}", given.trim().trim_start_matches('/'));
    let is_path = path.is_ascii() && path.parse::<Uri>().is_ok_and(|uri| uri.path() == path);
    if is_path && !["/", HEALTHY, READY].contains(&path.as_str()) {
        Ok(path)
    } else {
        Err(Error::TelemetryPath(given.to_owned()))
    }
}

pub struct Settings {
    pub telemetry_path: String,
    pub max_requests: usize,
    pub max_connections: usize,
    pub security: Security,
}

pub struct Routes {
    pub security: Security,
    pub peers: Peers,
    telemetry_path: String,
    passwords: Option<PasswordChecker>,
    renderer: Renderer,
    nvml: Option<Readiness>,
}

impl Routes {
    pub fn start(settings: Settings, sources: Sources) -> io::Result<Self> {
        let Settings {
            telemetry_path,
            max_requests,
            max_connections,
            security,
        } = settings;
        Ok(Self {
            passwords: security
                .is_configured()
                .then(PasswordChecker::start)
                .transpose()?,
            nvml: sources.nvml.as_ref().map(Watcher::readiness),
            renderer: Renderer::start(sources, telemetry_path.clone(), max_requests)?,
            peers: Peers::new(max_connections),
            telemetry_path,
            security,
        })
    }

    /// `admitted_by` is the policy that was in force when the connection opened.
    pub async fn respond(
        &self,
        request: Request<Incoming>,
        peer: &Arc<Peer>,
        admitted_by: &Arc<Policy>,
    ) -> Response {
        peer.touch();
        let policy = self.security.current();
        let mut response = match self.refusal(request.headers(), &policy).await {
            Some(refusal) => refusal,
            None => self.route(&request, peer).await,
        };
        response.headers_mut().extend(policy.headers.clone());
        match Arc::ptr_eq(&policy, admitted_by) {
            true => response,
            // New TLS settings apply only to a new handshake.
            false => with(response, header::CONNECTION, "close"),
        }
    }

    /// The rate limit comes first, so that it also slows the guessing of passwords.
    async fn refusal(&self, headers: &HeaderMap, policy: &Policy) -> Option<Response> {
        if let Some(limit) = &policy.rate_limit
            && let Err(wait) = limit.admit(Instant::now())
        {
            return Some(too_many_requests(wait));
        }
        let users = policy.users.as_ref()?;
        let verdict = match &self.passwords {
            Some(passwords) => passwords.check(users, headers).await,
            None => Verdict::Refused,
        };
        match verdict {
            Verdict::Admitted => None,
            Verdict::Refused => Some(with(
                plain(
                    StatusCode::UNAUTHORIZED,
                    "A user name and password are needed.\n",
                ),
                header::WWW_AUTHENTICATE,
                "Basic realm=\"highwater\", charset=\"UTF-8\"",
            )),
            Verdict::Busy => Some(busy("Too many passwords wait to be checked. Try again.\n")),
        }
    }

    async fn route(&self, request: &Request<Incoming>, peer: &Arc<Peer>) -> Response {
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            let response = plain(
                StatusCode::METHOD_NOT_ALLOWED,
                "Only GET and HEAD are served.\n",
            );
            return with(response, header::ALLOW, "GET, HEAD");
        }
        let (document, content_type) = match request.uri().path() {
            path if path == self.telemetry_path => (
                Document::Metrics,
                "text/plain; version=0.0.4; charset=utf-8",
            ),
            "/" => (Document::Page, "text/html; charset=utf-8"),
            HEALTHY => return plain(StatusCode::OK, "Healthy.\n"),
            READY if self.nvml.as_ref().is_none_or(Readiness::is_ready) => {
                return plain(StatusCode::OK, "Ready.\n");
            }
            READY => return busy("Waiting for NVML's first answers.\n"),
            _ => {
                let text = format!("Not found. The metrics are at {}.\n", self.telemetry_path);
                return plain(StatusCode::NOT_FOUND, text);
            }
        };
        let encoding = encoding(request.headers());
        match self.renderer.render(document, encoding).await {
            Ok(body) => {
                let response = plain(StatusCode::OK, self.peers.count_unsent(peer, body));
                let response = with(response, header::CONTENT_TYPE, content_type);
                let response = with(response, header::VARY, "Accept-Encoding");
                match encoding {
                    Encoding::Gzip => with(response, header::CONTENT_ENCODING, "gzip"),
                    Encoding::Identity => response,
                }
            }
            Err(Refusal::Busy) => {
                busy("Too many requests at once. Try again, or raise --web.max-requests.\n")
            }
            Err(Refusal::Failed) => plain(
                StatusCode::INTERNAL_SERVER_ERROR,
                "Rendering failed. See the exporter's log.\n",
            ),
        }
    }
}

fn encoding(headers: &HeaderMap) -> Encoding {
    let is_gzip = |offer: &str| {
        let mut parts = offer.split(';').map(str::trim);
        let is_refusal = |part: &str| {
            part.split_once('=')
                .is_some_and(|(_, q)| q.parse() == Ok(0.0))
        };
        parts
            .next()
            .is_some_and(|name| name.eq_ignore_ascii_case("gzip"))
            && !parts.any(is_refusal)
    };
    let lists = headers.get_all(header::ACCEPT_ENCODING).into_iter();
    let mut offers = lists
        .filter_map(|list| list.to_str().ok())
        .flat_map(|list| list.split(','));
    if offers.any(is_gzip) {
        Encoding::Gzip
    } else {
        Encoding::Identity
    }
}

fn plain(status: StatusCode, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    let response = with(response, header::CONTENT_TYPE, "text/plain; charset=utf-8");
    let response = with(response, header::X_CONTENT_TYPE_OPTIONS, "nosniff");
    with(response, header::CACHE_CONTROL, "no-store")
}

fn busy(text: &'static str) -> Response {
    with(
        plain(StatusCode::SERVICE_UNAVAILABLE, text),
        header::RETRY_AFTER,
        "1",
    )
}

fn too_many_requests(wait: Duration) -> Response {
    let text = "Too many requests. Try again, or raise rate_limit in the web configuration.\n";
    let mut response = plain(StatusCode::TOO_MANY_REQUESTS, text);
    let seconds = wait.as_secs_f64().ceil() as u64;
    (response.headers_mut()).insert(header::RETRY_AFTER, seconds.into());
    response
}

fn with(mut response: Response, name: HeaderName, value: &'static str) -> Response {
    response
        .headers_mut()
        .insert(name, HeaderValue::from_static(value));
    response
}
