use crate::certificates::{CERTIFICATE, Identity, for_host};
use crate::receiver::Receiver;
use crate::trainer::{
    EAGER, ENDPOINT, PATIENCE, assert_says, one_step, silent_collector, steps, train, train_with,
};
use highwater_otel::Builder;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc;
use std::time::Duration;

const TRACES_ENDPOINT: &str = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT";
const HEADERS: &str = "OTEL_EXPORTER_OTLP_HEADERS";

/// A server that reads once from each connection, sends `answer`, and closes it.
fn server_that_answers(answer: &'static [u8]) -> String {
    let (listener, url) = silent_collector();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 65536]).and(stream.write_all(answer));
        }
    });
    url
}

/// A receiver that gives this status to the first requests, however often a flush retries.
fn receiver_that_answers(status: &'static str) -> Receiver {
    let receiver = Receiver::start();
    receiver.log().answers.extend(vec![(status, vec![]); 4]);
    receiver
}

#[test]
fn an_endpoint_that_is_no_url() {
    let receiver = Receiver::start();
    let address = receiver.address;
    for (value, fault) in [
        (address.to_string(), "no scheme"),
        (format!("grpc://{address}"), "a scheme other than"),
        (format!("\"http://{address}\""), "quotes"),
        (format!("http://{address}x"), "port"),
        (format!("http://me:secret@ {address}"), "not a valid URL"),
    ] {
        let warnings = one_step(&[(TRACES_ENDPOINT, &value)]);
        assert_says(&warnings, &[TRACES_ENDPOINT, fault, "http://HOST:4318"]);
        assert!(!warnings[0].contains("secret"));
    }
}

#[test]
fn a_port_on_which_nothing_listens() {
    let reserved = tokio::net::TcpSocket::new_v4().unwrap();
    reserved.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", reserved.local_addr().unwrap());
    let warnings = one_step(&[(ENDPOINT, &url)]);
    assert_says(&warnings, &["collector runs", ENDPOINT, "refused"]);
}

#[test]
fn http_to_a_grpc_port() {
    // A gRPC server begins with an HTTP/2 SETTINGS frame.
    let url = server_that_answers(&[0, 0, 0, 4, 0, 0, 0, 0, 0]);
    let words = ["takes gRPC", ENDPOINT, "4318", "OTLP_PROTOCOL=grpc"];
    assert_says(&one_step(&[(ENDPOINT, &url)]), &words);
}

#[test]
fn https_to_a_plain_port() {
    let (receiver, trusted) = (
        Receiver::start(),
        Identity::new(for_host("127.0.0.1"), None),
    );
    let url = format!("https://{}", receiver.address);
    let warnings = one_step(&[(ENDPOINT, &url), (CERTIFICATE, &trusted.certificate_file)]);
    assert_says(&warnings, &["write http:// in", ENDPOINT]);
    assert!(!warnings[0].contains(CERTIFICATE));
}

#[test]
fn plain_http_to_a_tls_port() {
    let rustls = Identity::new(for_host("127.0.0.1"), None).receiver(None);
    let go = b"HTTP/1.0 400 Bad Request\r\n\r\nClient sent an HTTP request to an HTTPS server.\n";
    for url in [rustls.url(), server_that_answers(go)] {
        assert_says(
            &one_step(&[(ENDPOINT, &url)]),
            &["write https:// in", ENDPOINT],
        );
    }
}

#[test]
fn a_path_that_is_doubled_or_missing() {
    for (setting, path, cure) in [
        (ENDPOINT, "/v1/traces", "remove /v1/traces"),
        (TRACES_ENDPOINT, "", "end it with /v1/traces"),
        (ENDPOINT, "/ui", "scheme and path"),
    ] {
        let receiver = receiver_that_answers("404 Not Found");
        let warnings = one_step(&[(setting, &format!("{}{path}", receiver.url()))]);
        assert_says(&warnings, &[setting, cure, "404"]);
    }
}

#[test]
fn credentials_that_are_missing_or_wrong() {
    let traces_headers = "OTEL_EXPORTER_OTLP_TRACES_HEADERS";
    for (setting, value, cure) in [
        (HEADERS, "", "wants credentials"),
        (traces_headers, "x-key=secret", "refused the credentials"),
    ] {
        let receiver = receiver_that_answers("401 Unauthorized");
        let warnings = one_step(&[(ENDPOINT, &receiver.url()), (setting, value)]);
        assert_says(&warnings, &[setting, cure]);
        assert!(!warnings[0].contains("secret"));
    }
    let receiver = Receiver::start();
    let as_in_http = (HEADERS, "Authorization: Basic secret==");
    let warnings = one_step(&[(ENDPOINT, &receiver.url()), as_in_http]);
    assert_says(&warnings, &[HEADERS, "is ignored", "colons"]);
    assert!(!warnings[0].contains("secret"));
}

#[test]
fn a_setting_from_the_code_is_named_as_such() {
    let receiver = receiver_that_answers("403 Forbidden");
    let builder = Builder::new().header("x-key", "1").flush_timeout(PATIENCE);
    let warnings = train_with(builder, &[(ENDPOINT, &receiver.url())], |_, _| steps(1));
    assert_says(&warnings, &["check `Builder::header`"]);
}

#[test]
fn a_request_that_the_collector_cannot_take() {
    for (status, compression, setting) in [
        ("413 Too Large", "", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE"),
        ("415 Unsupported", "gzip", "OTLP_COMPRESSION=none"),
        ("415 Unsupported", "", "OTLP_PROTOCOL=grpc"),
        ("429 Too Many Requests", "", "HIGHWATER_TRACE_EVERY"),
    ] {
        let receiver = receiver_that_answers(status);
        let compression = ("OTEL_EXPORTER_OTLP_COMPRESSION", compression);
        let warnings = one_step(&[(ENDPOINT, &receiver.url()), compression]);
        assert_says(&warnings, &[&status[..3], setting]);
    }
}

#[test]
fn a_timeout_that_was_meant_in_seconds() {
    let (_collector, url) = silent_collector();
    let timeout = "OTEL_EXPORTER_OTLP_TRACES_TIMEOUT";
    let warnings = one_step(&[(ENDPOINT, &url), (timeout, "10")]);
    assert_says(&warnings, &["within 10ms", timeout, "milliseconds"]);
    assert!(!warnings[0].contains(ENDPOINT));
}

#[test]
fn a_flush_timeout_that_runs_out() {
    let (_collector, url) = silent_collector();
    let variables = [(ENDPOINT, &*url), ("OTEL_BSP_EXPORT_TIMEOUT", "10")];
    let warnings = train_with(Builder::new(), &variables, |_, _| steps(1));
    assert_says(&warnings, &["in 10ms", ENDPOINT, "OTEL_BSP_EXPORT_TIMEOUT"]);
}

#[test]
fn a_queue_that_fills_because_requests_fail_is_not_blamed() {
    let url = server_that_answers(b"");
    let variables = [
        (ENDPOINT, &*url),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "8"),
        EAGER[1],
    ];
    let warnings = train(&variables, |_, guard| {
        steps(1);
        assert!(guard.flush());
        while guard.dropped() < 100 {
            steps(1);
        }
    });
    assert_says(&warnings[1..], &["the export is failing"]);
}

/// Reports the head of each request. It connects every tunnel to `target`, whatever host is named.
fn proxy_to(target: SocketAddr) -> (String, mpsc::Receiver<String>) {
    let (listener, url) = silent_collector();
    let (report, heads) = mpsc::channel();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            report.send(head.join("\n")).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let server = TcpStream::connect(target).unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                std::thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    (url, heads)
}

#[test]
fn a_proxy_is_used_and_is_named_when_it_refuses() {
    // Only the proxy is given this name, so no lookup takes place.
    let endpoint = (ENDPOINT, "https://collector.invalid:4318");
    let server = Identity::new(for_host("collector.invalid"), None);
    let trusted = (CERTIFICATE, &*server.certificate_file);
    let receiver = server.receiver(None);
    let (proxy, heads) = proxy_to(receiver.address);
    let proxy = proxy.replace("//", "//me:secret@");
    assert_eq!(
        one_step(&[endpoint, trusted, ("https_proxy", &proxy)]),
        [""; 0]
    );
    assert_eq!(receiver.spans().len(), 3);
    let head = heads.recv_timeout(Duration::ZERO).unwrap();
    assert!(
        head.starts_with("CONNECT collector.invalid:4318 "),
        "{head}"
    );
    assert!(head.contains("Basic bWU6c2VjcmV0"), "{head}");

    let proxy = server_that_answers(b"HTTP/1.1 407 Who are you\r\n\r\n");
    let proxy = proxy.replace("//", "//me:secret@");
    let warnings = one_step(&[endpoint, trusted, ("ALL_PROXY", &proxy)]);
    assert_says(
        &warnings,
        &["in ALL_PROXY", "add collector.invalid to NO_PROXY"],
    );
    assert!(!warnings[0].contains("secret"));
}
