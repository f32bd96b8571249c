//! Finding out what listens on the collector's port.
//!
//! To an HTTP client, a gRPC port and a TLS port fail in the same way, and the two need different
//! cures. The first bytes of the answer to one harmless request tell them apart.

use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// Holds none of the user's headers, because it is sent without TLS.
const REQUEST: &[u8] = b"GET / HTTP/1.0\r\n\r\n";
const TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Server {
    PlainHttp,
    PlainGrpc,
    Tls,
    Unknown,
}

pub(super) async fn identify(host: &str, port: u16) -> Server {
    let mut answer = Vec::new();
    let ask = async {
        let mut stream = TcpStream::connect((host, port)).await?;
        stream.write_all(REQUEST).await?;
        stream.take(1024).read_to_end(&mut answer).await
    };
    // The bytes that came before an error or the timeout are enough.
    let _ = tokio::time::timeout(TIMEOUT, ask).await;
    match answer.as_slice() {
        // A TLS alert.
        [0x15, 0x03, ..] => Server::Tls,
        // The SETTINGS frame with which an HTTP/2 server begins.
        [0, 0, _, 0x04, ..] => Server::PlainGrpc,
        text if !text.starts_with(b"HTTP/") => Server::Unknown,
        text if asks_for_https(&String::from_utf8_lossy(text)) => Server::Tls,
        _ => Server::PlainHttp,
    }
}

/// Whether this is how Go's servers or nginx answer plain HTTP on a TLS port.
pub(super) fn asks_for_https(answer: &str) -> bool {
    answer.contains("HTTPS server") || answer.contains("HTTPS port")
}
