//! Turning a failed request into advice that names the setting to change.

mod failure;
mod port;

pub(crate) use failure::Failure;

use crate::collector::Collector;
use crate::collector::endpoint::{Endpoint, Protocol, TRACES_PATH};
use failure::Cause;
use port::Server;
use std::time::Duration;

/// What the user should change. This may open one more connection to the collector's port.
pub(crate) async fn advice(failure: &Failure, collector: &Collector) -> String {
    let (cause, endpoint) = (failure.cause(), &collector.endpoint);
    // A plain server may wait forever for the end of what it takes for an HTTP request.
    let may_be_mismatch = cause == Cause::Broken || cause == Cause::Timeout && endpoint.is_https();
    let server = match cause {
        Cause::NeedsTls => Server::Tls,
        _ if may_be_mismatch && collector.proxy_in_use().is_none() => {
            port::identify(endpoint.host(), endpoint.port()).await
        }
        _ => Server::Unknown,
    };
    mismatch(server, endpoint).unwrap_or_else(|| cure(cause, collector))
}

/// The advice, if the port takes another scheme or protocol than the settings name.
fn mismatch(server: Server, endpoint: &Endpoint) -> Option<String> {
    let setting = &endpoint.setting;
    let scheme = match (server, endpoint.is_https()) {
        (Server::Tls, false) => Some(format!("The port uses TLS: write https:// in {setting}")),
        (Server::PlainHttp | Server::PlainGrpc, true) => Some(format!(
            "The port doesn't use TLS: write http:// in {setting}"
        )),
        _ => None,
    };
    let protocol = match (server, endpoint.protocol) {
        (Server::PlainGrpc, Protocol::Http) => Some("gRPC, not HTTP"),
        (Server::PlainHttp, Protocol::Grpc) => Some("HTTP, not gRPC"),
        _ => None,
    };
    let protocol = protocol.map(|it| format!("The port takes {it}: {}", change_protocol(endpoint)));
    let both: Vec<_> = scheme.into_iter().chain(protocol).collect();
    (!both.is_empty()).then(|| both.join(". "))
}

fn change_protocol(endpoint: &Endpoint) -> String {
    let (setting, protocol) = (&endpoint.setting, &endpoint.protocol_setting);
    let (kind, other) = match endpoint.protocol {
        Protocol::Grpc => ("gRPC", "http/protobuf"),
        Protocol::Http if cfg!(feature = "grpc") => ("HTTP", "grpc"),
        Protocol::Http => (
            "HTTP",
            "grpc and build with highwater-otel's `grpc` feature",
        ),
    };
    let port = endpoint.protocol.usual_port();
    format!(
        "put the collector's {kind} port, usually {port}, in {setting}, or set {protocol}={other}"
    )
}

fn cure(cause: Cause, collector: &Collector) -> String {
    let endpoint = &collector.endpoint;
    let (setting, host) = (&endpoint.setting, endpoint.host());
    let (names, client_files) = (&collector.names, &collector.names.client_files);
    let proxy_note = match &collector.proxy {
        Some(proxy) if proxy.is_used => format!(
            ". The request went through the proxy in {}: to go around it, add {host} to NO_PROXY",
            proxy.setting
        ),
        Some(proxy) => format!(
            ". {} was not used: Highwater supports only HTTP proxies, and only for http/protobuf \
             to an https:// endpoint",
            proxy.setting
        ),
        None => String::new(),
    };
    match cause {
        Cause::Proxy => format!(
            "The proxy didn't connect to the collector: check its address and password in {}, or \
             add {host} to NO_PROXY",
            collector.proxy.as_ref().map_or("", |proxy| proxy.setting)
        ),
        Cause::UnknownHost => format!("Check the host name in {setting}{proxy_note}"),
        Cause::Unreachable => format!(
            "Check that the collector runs, and check the host and port in {setting} (the usual \
             port is {}){proxy_note}",
            endpoint.protocol.usual_port()
        ),
        Cause::Timeout if collector.timeout < Duration::from_secs(1) => format!(
            "No answer came within {:?}: raise {}, which is in milliseconds",
            collector.timeout, names.timeout
        ),
        Cause::Timeout => format!(
            "No answer came within {:?}: check that this machine can reach {setting}, or raise \
             {}{proxy_note}",
            collector.timeout, names.timeout
        ),
        Cause::UntrustedCertificate => format!(
            "The collector's certificate is not trusted: set {} to a PEM file that holds it or its \
             issuer's certificate{proxy_note}",
            names.certificate
        ),
        Cause::CertificateForOtherHost => format!(
            "The collector's certificate doesn't list {host}: write one of its names in {setting}, \
             or add {host} to its subjectAltName"
        ),
        Cause::CertificateDates => {
            "Renew the collector's certificate, or correct this machine's clock".to_owned()
        }
        Cause::ClientCertificate => {
            format!("The collector wants a client certificate that it trusts: check {client_files}")
        }
        Cause::Credentials if collector.headers.is_empty() => format!(
            "The collector wants credentials: set {}, as in authorization=Bearer%20TOKEN",
            names.headers
        ),
        Cause::Credentials => format!(
            "The collector refused the credentials: check {}",
            names.headers
        ),
        Cause::WrongPath => path_cure(endpoint),
        Cause::WrongProtocol if collector.gzip => format!(
            "The port doesn't take this kind of request: set {}=none, or {}",
            names.compression,
            change_protocol(endpoint)
        ),
        Cause::WrongProtocol => format!(
            "The port doesn't take this protocol: {}",
            change_protocol(endpoint)
        ),
        Cause::TooLarge => {
            "The request may be too large: lower OTEL_BSP_MAX_EXPORT_BATCH_SIZE".to_owned()
        }
        Cause::Busy => "The collector stayed busy or unavailable: look at the collector's log, or \
                        raise HIGHWATER_TRACE_EVERY to send less"
            .to_owned(),
        Cause::Server => "Look at the collector's log".to_owned(),
        Cause::Broken if endpoint.is_https() => format!(
            "Check the scheme and port in {setting}, and that the port matches {}. If the \
             collector wants a client certificate, check {client_files}{proxy_note}",
            endpoint.protocol_setting
        ),
        Cause::Broken | Cause::NeedsTls => format!(
            "Check the scheme and port in {setting}: a collector with TLS needs https://, and the \
             usual port is {}",
            endpoint.protocol.usual_port()
        ),
    }
}

fn path_cure(endpoint: &Endpoint) -> String {
    let setting = &endpoint.setting;
    match endpoint.url.path().strip_suffix(TRACES_PATH) {
        Some(base) if base.ends_with(TRACES_PATH) => {
            format!("The path is doubled: remove {TRACES_PATH} from the end of {setting}")
        }
        None => format!("{setting} is used as it is written: end it with {TRACES_PATH}"),
        Some(_) => format!(
            "Check that {setting} names a collector's OTLP/HTTP port, usually 4318, with the right \
             scheme and path"
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::environment::Environment;

    /// The integration tests reach only this machine, so they can't make a name lookup fail.
    #[test]
    fn a_failed_lookup_names_the_endpoint_and_a_proxy_that_was_not_used() {
        let mut env = Environment::of(&[
            ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://collector.example"),
            ("HTTP_PROXY", "http://proxy.example"),
        ]);
        let endpoint = Endpoint::read(None, &mut env).unwrap().unwrap();
        let collector = Collector::read(endpoint, &[], &mut env).unwrap();
        let failure = Failure::Error("client error (Connect): dns error: no such name".into());
        let advice = cure(failure.cause(), &collector);
        let expected =
            "Check the host name in OTEL_EXPORTER_OTLP_ENDPOINT. HTTP_PROXY was not used";
        assert!(advice.starts_with(expected), "{advice}");
    }
}
