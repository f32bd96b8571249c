//! One connection, from its TLS handshake to its last response.

use super::config::Policy;
use super::peers::Peer;
use super::routes::Routes;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;

/// How long a client has for its handshake, and again for each request's head.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 32 << 10;

pub async fn run(
    stream: TcpStream,
    client: SocketAddr,
    peer: Arc<Peer>,
    routes: Arc<Routes>,
    stopping: watch::Receiver<bool>,
) {
    let exchange = async {
        stream.set_nodelay(true)?;
        let policy = routes.security.current();
        match &policy.tls {
            None => serve_http(stream, &peer, &policy, &routes, stopping).await,
            Some(tls) => {
                let stream = timeout(HEAD_TIMEOUT, tls.accept(stream, client)).await??;
                serve_http(stream, &peer, &policy, &routes, stopping).await
            }
        }
    };
    tokio::select! {
        result = exchange => if let Err(error) = result {
            tracing::debug!(%client, %error, "a connection failed");
        },
        () = peer.must_close() => tracing::debug!(%client, "closed a slow connection"),
    }
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: &Arc<Peer>,
    admitted_by: &Arc<Policy>,
    routes: &Routes,
    mut stopping: watch::Receiver<bool>,
) -> io::Result<()> {
    let service = service_fn(|request| async {
        Ok::<_, Infallible>(routes.respond(request, peer, admitted_by).await)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .half_close(true)
        // Bodies are then queued without a copy, so that `Peer` can tell how much is unsent.
        .writev(true)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection);
    tokio::select! {
        result = connection.as_mut() => return result.map_err(io::Error::other),
        _ = stopping.changed() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.map_err(io::Error::other)
}
