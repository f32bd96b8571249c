//! An OTLP/HTTP receiver on this machine, which decodes what it is sent.
#![allow(dead_code)]

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value::Value};
use opentelemetry_proto::tonic::trace::v1 as proto;
use prost::Message;
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

pub struct Receiver {
    pub address: SocketAddr,
    log: Arc<Mutex<Log>>,
}

#[derive(Default)]
pub struct Log {
    pub requests: Vec<Request>,
    /// The spans of the requests that got a 200.
    pub spans: Vec<Span>,
    /// The next answers, each a status with any headers, and a body. After them all is accepted.
    pub answers: VecDeque<(&'static str, Vec<u8>)>,
}

pub struct Request {
    pub line: String,
    pub headers: BTreeMap<String, String>,
    pub at: Instant,
}

#[derive(Clone, Debug)]
pub struct Span {
    pub raw: proto::Span,
    pub fields: Attributes,
    pub resource: Attributes,
}

#[derive(Clone, Debug)]
pub struct Attributes(BTreeMap<String, Value>);

impl Attributes {
    fn new(pairs: &[KeyValue]) -> Self {
        let entry = |pair: &KeyValue| Some((pair.key.clone(), pair.value.clone()?.value?));
        let map: BTreeMap<_, _> = pairs.iter().filter_map(entry).collect();
        assert_eq!(map.len(), pairs.len(), "a key twice, or no value");
        Self(map)
    }

    pub fn integer(&self, key: &str) -> Option<u64> {
        self.0.get(key).map(|value| match value {
            Value::IntValue(number) => u64::try_from(*number).unwrap(),
            other => panic!("{key} is no integer: {other:?}"),
        })
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| match value {
            Value::StringValue(text) => text.as_str(),
            other => panic!("{key} is no text: {other:?}"),
        })
    }
}

impl Span {
    /// The description, if its status is error.
    pub fn error(&self) -> Option<&str> {
        let status = self.raw.status.as_ref()?;
        (status.code() == proto::status::StatusCode::Error).then_some(&status.message)
    }

    pub fn is_child_of(&self, parent: &Span) -> bool {
        (&self.raw.trace_id, &self.raw.parent_span_id)
            == (&parent.raw.trace_id, &parent.raw.span_id)
    }

    /// The names of this span and all below it, indented, in the order in which they began.
    pub fn tree(&self, all: &[Span]) -> String {
        let mut children: Vec<_> = all.iter().filter(|span| span.is_child_of(self)).collect();
        children.sort_by_key(|child| child.raw.start_time_unix_nano);
        let mut tree = format!("{}\n", self.raw.name);
        for child in children {
            assert!(self.raw.start_time_unix_nano <= child.raw.start_time_unix_nano);
            assert!(child.raw.end_time_unix_nano <= self.raw.end_time_unix_nano);
            tree.extend(child.tree(all).lines().map(|line| format!("  {line}\n")));
        }
        tree
    }
}

/// The root of a step's trace.
pub fn step(all: &[Span], number: u64) -> &Span {
    let is_it =
        |span: &&Span| span.raw.name == "step" && span.fields.integer("step") == Some(number);
    let step = all.iter().find(is_it).expect("the step wasn't exported");
    assert!(step.raw.parent_span_id.is_empty());
    step
}

impl Receiver {
    pub fn start() -> Self {
        Self::behind(|stream| stream)
    }

    pub fn behind<S: Read + Write + Send + 'static>(
        wrap: impl Fn(TcpStream) -> S + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, log) = (listener.local_addr().unwrap(), Arc::<Mutex<Log>>::default());
        let shared = Arc::clone(&log);
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let (mut stream, log) =
                    (BufReader::new(wrap(stream.unwrap())), Arc::clone(&shared));
                std::thread::spawn(move || while serve(&mut stream, &log).is_ok() {});
            }
        });
        Self { address, log }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap()
    }

    pub fn spans(&self) -> Vec<Span> {
        self.log().spans.clone()
    }
}

pub fn spans_of(request: ExportTraceServiceRequest) -> Vec<Span> {
    let mut spans = Vec::new();
    for group in request.resource_spans {
        let resource = Attributes::new(&group.resource.unwrap().attributes);
        for raw in group.scope_spans.into_iter().flat_map(|scope| scope.spans) {
            assert_eq!((raw.trace_id.len(), raw.span_id.len()), (16, 8));
            let (fields, resource) = (Attributes::new(&raw.attributes), resource.clone());
            spans.push(Span {
                raw,
                fields,
                resource,
            });
        }
    }
    spans
}

fn serve(stream: &mut BufReader<impl Read + Write>, log: &Mutex<Log>) -> io::Result<()> {
    let first = *stream
        .fill_buf()?
        .first()
        .ok_or(io::ErrorKind::UnexpectedEof)?;
    let line_limit = if first.is_ascii_uppercase() {
        usize::MAX
    } else {
        0
    };
    let mut lines = stream.lines().map_while(Result::ok).take(line_limit);
    let line = lines.next().unwrap_or_default();
    let header = |line: String| {
        let (name, value) = line.split_once(": ")?;
        Some((name.to_lowercase(), value.to_owned()))
    };
    let headers: BTreeMap<_, _> = lines.map_while(header).collect();
    if !line.starts_with("POST ") {
        // This is how Go's servers answer a request that they can't use.
        stream
            .get_mut()
            .write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")?;
        return Err(io::ErrorKind::InvalidData.into());
    }
    assert_eq!(headers["content-type"], "application/x-protobuf");
    let mut body = vec![0; headers["content-length"].parse().unwrap()];
    stream.read_exact(&mut body)?;
    if headers.get("content-encoding").is_some_and(|e| e == "gzip") {
        let packed = std::mem::take(&mut body);
        flate2::read::GzDecoder::new(&*packed).read_to_end(&mut body)?;
    }
    let request = ExportTraceServiceRequest::decode(&*body).unwrap();

    let mut log = log.lock().unwrap();
    let at = Instant::now();
    log.requests.push(Request { line, headers, at });
    let (status, body) = log.answers.pop_front().unwrap_or(("200 OK", Vec::new()));
    if status == "200 OK" {
        log.spans.extend(spans_of(request));
    }
    drop(log);
    let head = format!(
        "HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    stream
        .get_mut()
        .write_all(&[head.as_bytes(), &body].concat())?;
    stream.get_mut().flush()
}
