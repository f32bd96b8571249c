//! The HTTP server: one thread for connections, one for rendering, and one for passwords.

mod auth;
mod config;
mod peers;
mod render;
mod routes;
mod security;
mod tls;

pub use routes::telemetry_path;
pub use security::Security;

use crate::collector::Sources;
use config::Policy;
use highwater_runtime::Uncounted;
use highwater_runtime::spawn_background;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use peers::Peer;
use routes::Routes;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// How long a client has for its handshake, and again for each request's head.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 32 << 10;
/// How long requests under way may take once the server stops.
const GRACE: Duration = Duration::from_secs(2);

pub struct Settings {
    pub telemetry_path: String,
    pub max_requests: usize,
    pub max_connections: usize,
    pub security: Security,
}

/// Serves until it is dropped.
#[derive(Debug)]
pub struct Server {
    pub address: SocketAddr,
    pub scheme: &'static str,
    process: u32,
    running: Option<(watch::Sender<bool>, JoinHandle<()>)>,
}

impl Server {
    pub fn start(
        listener: std::net::TcpListener,
        settings: Settings,
        sources: Sources,
    ) -> io::Result<Self> {
        let address = listener.local_addr()?;
        let scheme = if settings.security.current().tls.is_some() {
            "https"
        } else {
            "http"
        };
        let routes = Arc::new(Routes::start(settings, sources)?);
        let (stop, stopping) = watch::channel(false);
        let (report, started) = std::sync::mpsc::sync_channel(1);
        // The runtime lives and dies on its own thread, since the caller may be inside another.
        let thread = spawn_background("hw-http", move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            let served = runtime.and_then(|runtime| {
                runtime.block_on(async {
                    let listener = TcpListener::from_std(listener)?;
                    let _ = report.send(Ok(()));
                    accept(listener, routes, stopping).await;
                    Ok(())
                })
            });
            let _ = report.try_send(served);
        })?;
        started.recv().map_err(io::Error::other)??;
        Ok(Self {
            address,
            scheme,
            process: std::process::id(),
            running: Some((stop, thread)),
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _own = Uncounted::begin();
        match self.running.take() {
            Some((stop, thread)) if self.process == std::process::id() => {
                stop.send_replace(true);
                let _ = thread.join();
            }
            // A forked child has no such thread to wait for.
            inherited => std::mem::forget(inherited),
        }
    }
}

async fn accept(listener: TcpListener, routes: Arc<Routes>, mut stopping: watch::Receiver<bool>) {
    let mut connections = tokio::task::JoinSet::new();
    loop {
        tokio::select! {
            biased;
            _ = stopping.changed() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    let peer = routes.peers.admit();
                    connections.spawn(connect(stream, peer, routes.clone(), stopping.clone()));
                    // Lets an evicted connection close before the next one opens.
                    tokio::task::yield_now().await;
                }
                Err(error) => {
                    // Usually a lack of file descriptors.
                    tracing::debug!(%error, "can't accept a connection");
                    routes.peers.evict_idlest();
                    sleep(Duration::from_millis(5)).await;
                }
            },
        }
    }
    drop(listener);
    let _ = timeout(GRACE, async {
        while connections.join_next().await.is_some() {}
    })
    .await;
}

async fn connect(
    stream: TcpStream,
    peer: Arc<Peer>,
    routes: Arc<Routes>,
    stopping: watch::Receiver<bool>,
) {
    let talk = async {
        stream.set_nodelay(true)?;
        let policy = routes.security.current();
        match &policy.tls {
            None => serve(stream, &peer, &policy, &routes, stopping).await,
            Some(tls) => {
                let stream = timeout(HEAD_TIMEOUT, tls.accept(stream)).await??;
                serve(stream, &peer, &policy, &routes, stopping).await
            }
        }
    };
    tokio::select! {
        result = talk => if let Err(error) = result {
            tracing::debug!(%error, "a connection failed");
        },
        () = peer.is_unwelcome() => tracing::debug!("closed a slow connection"),
    }
}

async fn serve(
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
        // Bodies are then queued as they are, so that `Peer` can tell how much is unsent.
        .writev(true)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = pin!(connection);
    tokio::select! {
        result = connection.as_mut() => return result.map_err(io::Error::other),
        _ = stopping.changed() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.map_err(io::Error::other)
}
