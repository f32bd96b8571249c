//! What the web configuration asks of the server, ready for use.

use super::document::{Document, HttpSection, RateLimitSection, Switch};
use super::files::Files;
use super::tls_section;
use crate::web::auth::Users;
use crate::web::rate_limit::RateLimit;
use crate::web::tls::Tls;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

const HEADERS: [&str; 5] = [
    "Content-Security-Policy",
    "Strict-Transport-Security",
    "X-Content-Type-Options",
    "X-Frame-Options",
    "X-XSS-Protection",
];

/// The default is plain HTTP, for anyone.
#[derive(Default)]
pub struct Policy {
    pub tls: Option<Tls>,
    pub users: Option<Arc<Users>>,
    pub rate_limit: Option<RateLimit>,
    pub headers: HeaderMap,
    /// What the file asks for and the exporter does differently.
    pub notices: Vec<String>,
}

impl Policy {
    /// Records each file that it reads in `files`, also when it fails.
    pub fn load(path: &Path, files: &mut Files) -> Result<Self, String> {
        let document = Document::parse(&files.read(path)?)?;
        let mut policy = Self::default();
        if let Some(section) = document.tls_server_config {
            let folder = path.parent().unwrap_or(path);
            let tls = tls_section::load(&section, folder, files, &mut policy.notices);
            policy.tls = Some(tls.map_err(|reason| format!("tls_server_config: {reason}"))?);
        }
        if let Some(hashes) = document.basic_auth_users {
            let users = Users::new(hashes, &mut policy.notices);
            let users = users.map_err(|reason| format!("basic_auth_users: {reason}"))?;
            policy.users = Some(Arc::new(users));
        }
        if let Some(section) = document.http_server_config {
            policy.set_http(section)?;
        }
        if let Some(section) = document.rate_limit {
            policy.set_rate_limit(section)?;
        }
        Ok(policy)
    }

    /// The keys of the protections that are in force.
    pub fn protections(&self) -> Vec<&'static str> {
        let tls = self.tls.as_ref();
        [
            ("tls_server_config", tls.is_some()),
            (
                "client_auth_type",
                tls.is_some_and(Tls::requires_certificate),
            ),
            ("client_allowed_sans", tls.is_some_and(Tls::restricts_names)),
            ("basic_auth_users", self.users.is_some()),
        ]
        .into_iter()
        .filter_map(|(key, is_on)| is_on.then_some(key))
        .collect()
    }

    fn set_http(&mut self, section: HttpSection) -> Result<(), String> {
        if section.http2 == Some(Switch::On) {
            self.notices.push(
                "http2: the exporter offers only HTTP/1.1, which Prometheus and browsers then use"
                    .to_owned(),
            );
        }
        for (name, value) in section.headers.unwrap_or_default() {
            let key = format!("http_server_config.headers.{name}");
            let is_known = HEADERS.iter().any(|each| each.eq_ignore_ascii_case(&name));
            let name = (HeaderName::try_from(name).ok().filter(|_| is_known))
                .ok_or_else(|| format!("{key} is not supported; use {}", HEADERS.join(", ")))?;
            // A long policy is often written over several lines. Go's server joins them too.
            let value = value.unwrap_or_default().trim().replace(['\r', '\n'], " ");
            if !value.is_empty() {
                let value = HeaderValue::try_from(value)
                    .map_err(|_| format!("{key} must not hold control characters"))?;
                self.headers.insert(name, value);
            }
        }
        Ok(())
    }

    fn set_rate_limit(&mut self, section: RateLimitSection) -> Result<(), String> {
        let interval = section
            .interval
            .as_deref()
            .map_or(Ok(Duration::ZERO), duration)?;
        let burst = section.burst.unwrap_or(0);
        if interval.is_zero() {
            if burst > 0 {
                let notice = "rate_limit: without an interval, such as 1s, there is no limit";
                self.notices.push(notice.to_owned());
            }
            return Ok(());
        }
        if burst == 0 {
            let notice = "rate_limit: a burst of 0 would refuse every request, so it is 1";
            self.notices.push(notice.to_owned());
        }
        self.rate_limit = Some(RateLimit::new(interval, burst.max(1)));
        Ok(())
    }
}

/// Reads a duration as the toolkit does, where a bare number means nanoseconds.
fn duration(text: &str) -> Result<Duration, String> {
    (text.parse().map(Duration::from_nanos))
        .or_else(|_| humantime::parse_duration(text))
        .map_err(|_| format!("rate_limit.interval: {text:?} is not a duration such as 1s or 250ms"))
}
