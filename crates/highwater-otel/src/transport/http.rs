//! OTLP over HTTP: the library's hyper client, with Highwater's TLS and proxy settings.

use super::attempts::{Attempts, Outcome};
use crate::collector::Collector;
use crate::diagnosis::Failure;
use async_trait::async_trait;
use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::{HttpConnector, proxy::Tunnel};
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{
    Compression, ExporterBuildError, Protocol, RetryPolicy, SpanExporter, WithExportConfig,
    WithHttpConfig,
};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;
use std::sync::Arc;
use std::time::Duration;

/// Makes an exporter for each pair of retry policy and deadline. They share their connections.
pub(super) fn exporters(
    collector: &Collector,
    attempts: &Attempts,
    retries: [(RetryPolicy, Duration); 2],
) -> [Result<SpanExporter, ExporterBuildError>; 2] {
    let mut headers = collector.headers.clone();
    let protobuf = HeaderValue::from_static("application/x-protobuf");
    headers.insert(CONTENT_TYPE, protobuf);
    let client = Arc::new(ObservedClient {
        inner: client(collector),
        headers,
        attempts: attempts.clone(),
    });
    retries.map(|(policy, deadline)| {
        let builder = SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(collector.endpoint.url.to_string())
            .with_shared_http_client(client.clone())
            .with_retry_policy(policy)
            .with_timeout(deadline);
        match collector.gzip {
            true => builder.with_compression(Compression::Gzip).build(),
            false => builder.build(),
        }
    })
}

fn client(collector: &Collector) -> Box<dyn HttpClient> {
    let timeout = collector.timeout;
    let mut tcp = HttpConnector::new();
    tcp.set_nodelay(true);
    tcp.enforce_http(false);
    let Some(tls) = &collector.tls else {
        return Box::new(HyperClient::new(tcp, timeout, None));
    };
    let mut config = tls.config.clone();
    // With this, a gRPC port can refuse the handshake and give the reason.
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    let direct = HttpsConnector::from((tcp, config.clone()));
    let Some(proxy) = collector.proxy_in_use() else {
        return Box::new(HyperClient::new(direct, timeout, None));
    };
    let mut tunnel = Tunnel::new(proxy.server.uri().clone(), direct);
    if let Some(password) = proxy.server.basic_auth() {
        tunnel = tunnel.with_auth(password.clone());
    }
    let tunnelled = HttpsConnector::from((tunnel, config));
    Box::new(HyperClient::new(tunnelled, timeout, None))
}

/// Passes each request on, and notes how it ended.
#[derive(Debug)]
struct ObservedClient {
    inner: Box<dyn HttpClient>,
    /// These are set here, because the library lets the environment override the code's headers.
    headers: HeaderMap,
    attempts: Attempts,
}

#[async_trait]
impl HttpClient for ObservedClient {
    async fn send_bytes(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        request.headers_mut().extend(self.headers.clone());
        self.attempts.http_request_began();
        let response = self.inner.send_bytes(request).await;
        self.attempts.http_request_ended(match &response {
            Ok(response) => outcome(response),
            Err(error) => Err(Failure::from_error(&**error)),
        });
        response
    }
}

fn outcome(response: &Response<Bytes>) -> Outcome {
    if !response.status().is_success() {
        let body = String::from_utf8_lossy(response.body()).into_owned();
        return Err(Failure::Status(response.status(), body));
    }
    // Some servers confirm a protobuf request in JSON.
    let content_type = response.headers().get(CONTENT_TYPE);
    if content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/json")) {
        return Ok(Default::default());
    }
    let answer = ExportTraceServiceResponse::decode(response.body().as_ref());
    let answer = answer.map_err(|_| Failure::NotOtlp)?;
    Ok(answer.partial_success.unwrap_or_default())
}
