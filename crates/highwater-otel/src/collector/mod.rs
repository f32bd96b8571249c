//! The settings that say how to reach the collector.
//!
//! `opentelemetry-otlp` reads some of the same variables, but it skips a value that it can't parse
//! without a word. So Highwater reads them, and gives the library values that it has checked.

pub(crate) mod endpoint;
pub(crate) mod proxy;
pub(crate) mod tls;
mod verifier;

use crate::environment::Environment;
use endpoint::Endpoint;
use http::{HeaderMap, HeaderName, HeaderValue};
use proxy::Proxy;
use std::time::Duration;
use tls::Tls;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Collector {
    pub endpoint: Endpoint,
    pub headers: HeaderMap,
    pub gzip: bool,
    /// The longest time that one request may take.
    pub timeout: Duration,
    /// Is `None` for an `http` URL, and then no certificate file is read.
    pub tls: Option<Tls>,
    pub proxy: Option<Proxy>,
    pub names: SettingNames,
}

/// The names under which the settings were read, for warnings.
pub(crate) struct SettingNames {
    pub timeout: String,
    pub compression: String,
    pub certificate: String,
    /// The two variables for the client's certificate and key.
    pub client_files: String,
    /// The settings that gave headers, or else the variable that would give them.
    pub headers: String,
}

impl Collector {
    pub fn read(
        endpoint: Endpoint,
        headers_from_code: &[(String, String)],
        env: &mut Environment,
    ) -> Result<Self, String> {
        let (headers, headers_name) = read_headers(&endpoint, headers_from_code, env);
        let names = SettingNames {
            timeout: env.otlp_name("TIMEOUT"),
            compression: env.otlp_name("COMPRESSION"),
            certificate: env.otlp_name("CERTIFICATE"),
            client_files: tls::client_settings(env),
            headers: headers_name,
        };
        Ok(Self {
            headers,
            gzip: env.is_on(&names.compression, "gzip", "none"),
            timeout: env.time_limit(&names.timeout).unwrap_or(DEFAULT_TIMEOUT),
            tls: endpoint.is_https().then(|| Tls::read(env)).transpose()?,
            proxy: Proxy::read(&endpoint, env),
            endpoint,
            names,
        })
    }

    pub fn proxy_in_use(&self) -> Option<&Proxy> {
        self.proxy.as_ref().filter(|proxy| proxy.is_used)
    }
}

/// Returns the headers, and the names of the settings that gave any. A header from the code
/// replaces one from the environment, which replaces the URL's password.
fn read_headers(
    endpoint: &Endpoint,
    from_code: &[(String, String)],
    env: &mut Environment,
) -> (HeaderMap, String) {
    let variable = env.otlp_name("HEADERS");
    let from_url = endpoint.authorization.clone();
    let from_url = Vec::from_iter(from_url.map(|value| ("authorization".to_owned(), value)));
    let (mut headers, mut sources) = (HeaderMap::new(), Vec::new());
    for (setting, pairs) in [
        (endpoint.setting.as_str(), from_url),
        (variable.as_str(), env.pairs(&variable)),
        ("`Builder::header`", from_code.to_vec()),
    ] {
        sources.extend((!pairs.is_empty()).then_some(setting));
        for (name, value) in pairs {
            match (HeaderName::try_from(name), HeaderValue::try_from(value)) {
                (Ok(name), Ok(mut value)) => {
                    value.set_sensitive(true);
                    headers.insert(name, value);
                }
                _ => env.complain(format!(
                    "a header from {setting} is ignored: write a name without spaces, quotes or \
                     colons, and a value without control characters"
                )),
            }
        }
    }
    match sources.is_empty() {
        true => (headers, variable),
        false => (headers, sources.join(" and ")),
    }
}
