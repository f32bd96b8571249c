//! Giving each rank a resource of its own, where the OpenTelemetry SDK has one for each process.

use crate::environment::Environment;
use opentelemetry::{KeyValue, Value};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SpanData;

/// The span fields that are copied to the resource. They can't be set when the export starts,
/// because ranks may be threads, and a GPU is known only once it is used.
const RANK_FIELDS: [&str; 4] = ["run", "rank", "device", "gpu.uuid"];

pub(crate) struct Resources {
    /// The attributes of the whole process. Of two with the same key, the later one counts.
    shared: Vec<KeyValue>,
}

impl Resources {
    pub fn read(program: Option<&str>, env: &mut Environment) -> Self {
        let executable = std::env::current_exe().unwrap_or_default();
        let file_name = executable.file_name().unwrap_or("unknown_service".as_ref());
        let program = program.map_or(file_name.to_string_lossy(), Into::into);
        let system = rustix::system::uname();
        let mut shared = vec![
            KeyValue::new("service.name", program.into_owned()),
            KeyValue::new(
                "host.name",
                system.nodename().to_string_lossy().into_owned(),
            ),
            KeyValue::new("process.pid", Value::I64(std::process::id().into())),
            KeyValue::new("telemetry.sdk.name", "highwater-otel"),
            KeyValue::new("telemetry.sdk.language", "rust"),
            KeyValue::new("telemetry.sdk.version", env!("CARGO_PKG_VERSION")),
        ];
        let attributes = env.pairs("OTEL_RESOURCE_ATTRIBUTES").into_iter();
        shared.extend(attributes.map(|(key, value)| KeyValue::new(key, value)));
        let service = env.text("OTEL_SERVICE_NAME");
        shared.extend(service.map(|name| KeyValue::new("service.name", name)));
        Self { shared }
    }

    /// Splits a batch by rank. Each group keeps the order of its spans.
    pub fn group(&self, spans: Vec<SpanData>) -> Vec<(Resource, Vec<SpanData>)> {
        let mut groups: Vec<(Vec<KeyValue>, Vec<SpanData>)> = Vec::new();
        for span in spans {
            let field = |key: &&str| {
                span.attributes
                    .iter()
                    .find(|pair| pair.key.as_str() == *key)
            };
            let rank = RANK_FIELDS.iter().filter_map(field);
            match (groups.iter_mut()).find(|(other, _)| other.iter().eq(rank.clone())) {
                Some((_, group)) => group.push(span),
                None => groups.push((rank.cloned().collect(), vec![span])),
            }
        }
        let with_resource = |(rank, spans)| {
            let all = self.shared.iter().cloned().chain(rank);
            (
                Resource::builder_empty().with_attributes(all).build(),
                spans,
            )
        };
        groups.into_iter().map(with_resource).collect()
    }
}
