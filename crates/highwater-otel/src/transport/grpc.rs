//! OTLP over gRPC: the library's tonic client, with Highwater's TLS settings.

use super::attempts::Attempts;
use crate::collector::Collector;
use opentelemetry_otlp::{
    Compression, ExporterBuildError, RetryPolicy, SpanExporter, WithExportConfig, WithTonicConfig,
};
use std::time::Duration;
use tonic::Request;
use tonic::transport::{Channel, ClientTlsConfig};

/// Makes an exporter for each pair of retry policy and deadline. They share one connection.
pub(super) fn exporters(
    collector: &Collector,
    attempts: &Attempts,
    retries: [(RetryPolicy, Duration); 2],
) -> [Result<SpanExporter, ExporterBuildError>; 2] {
    let channel = channel(collector);
    retries.map(|(policy, deadline)| {
        let invalid = |error| ExporterBuildError::InvalidConfiguration(format!("{error:?}"));
        let (headers, attempts) = (collector.headers.clone(), attempts.clone());
        // The headers are set here, because the library lets the environment override the code's.
        let before_call = move |mut request: Request<()>| {
            request.metadata_mut().as_mut().extend(headers.clone());
            attempts.grpc_call_began();
            Ok(request)
        };
        let builder = SpanExporter::builder()
            .with_tonic()
            .with_channel(channel.as_ref().map_err(invalid)?.clone())
            .with_interceptor(before_call)
            .with_retry_policy(policy)
            .with_timeout(deadline);
        match collector.gzip {
            true => builder.with_compression(Compression::Gzip).build(),
            false => builder.build(),
        }
    })
}

fn channel(collector: &Collector) -> Result<Channel, tonic::transport::Error> {
    let mut endpoint = Channel::builder(collector.endpoint.url.clone())
        .connect_timeout(collector.timeout)
        .timeout(collector.timeout);
    if let Some(tls) = &collector.tls {
        let (verifier, identity) = tls.for_grpc.clone();
        let mut config = ClientTlsConfig::new()
            .domain_name(collector.endpoint.host())
            .timeout(collector.timeout);
        if let Some(identity) = identity {
            config = config.identity(identity);
        }
        endpoint = endpoint.tls_config_with_verifier(config, verifier)?;
    }
    Ok(endpoint.connect_lazy())
}
