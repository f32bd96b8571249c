//! Choosing the proxy, if any, through which the collector is reached.

use super::endpoint::{Endpoint, Protocol};
use crate::environment::Environment;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use std::net::IpAddr;

const VARIABLES: [&str; 6] = [
    "ALL_PROXY",
    "all_proxy",
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
];

/// The proxy that the environment names for the collector's host.
pub(crate) struct Proxy {
    pub server: Intercept,
    pub setting: &'static str,
    /// Only HTTPS is sent through the proxy, and only if that is no SOCKS proxy. A cluster's proxy
    /// is usually meant for downloads, and can't reach a plain HTTP collector inside the cluster.
    pub is_used: bool,
}

impl Proxy {
    pub fn read(endpoint: &Endpoint, env: &Environment) -> Option<Self> {
        // To a proxy, a loopback address would mean the proxy's own machine.
        let host = endpoint.host();
        if host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        {
            return None;
        }
        let exempt = env.text("NO_PROXY").or_else(|| env.text("no_proxy"));
        let exempt = exempt.unwrap_or_default().replace("*.", ".");
        VARIABLES.into_iter().find_map(|setting| {
            let matcher = Matcher::builder().all(env.text(setting)?).no(&exempt);
            let server = matcher.build().intercept(&endpoint.url)?;
            let is_used = endpoint.is_https()
                && endpoint.protocol == Protocol::Http
                && matches!(server.uri().scheme_str(), Some("http" | "https"));
            Some(Self {
                server,
                setting,
                is_used,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_https_to_another_machine_goes_through_a_proxy() {
        for (url, exempt, expected) in [
            ("https://collector.example:4318", "", true),
            ("http://collector.example:4318", "", false),
            ("https://LOCALHOST:4318", "", false),
            ("https://[::1]:4318", "", false),
            ("https://collector.example", "other, .example", false),
            ("https://collector.example", "*.example", false),
            ("https://collector.example", "*", false),
            ("https://10.1.2.3", "10.0.0.0/8", false),
            ("https://collector.example", "other.example", true),
        ] {
            let mut env = Environment::of(&[("http_proxy", "proxy:3128"), ("NO_PROXY", exempt)]);
            let endpoint = Endpoint::read(Some(url), &mut env).unwrap().unwrap();
            let is_used = Proxy::read(&endpoint, &env).is_some_and(|proxy| proxy.is_used);
            assert_eq!(is_used, expected, "{url} with NO_PROXY={exempt}");
        }
    }
}
