//! The thread that accepts connections.

use super::connection;
use super::routes::{Routes, Settings};
use crate::collector::Sources;
use highwater_runtime::spawn_background;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;
use std::thread::JoinHandle;
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// How long requests under way may take once the server stops.
const GRACE: Duration = Duration::from_secs(2);

/// Serves until it is dropped.
#[derive(Debug)]
pub struct Server {
    pub addresses: Vec<SocketAddr>,
    pub scheme: &'static str,
    /// The process that started the thread. A forked child inherits this value, but no thread.
    pid: u32,
    running: Option<(watch::Sender<bool>, JoinHandle<()>)>,
}

impl Server {
    pub fn start(
        listeners: Vec<std::net::TcpListener>,
        settings: Settings,
        sources: Sources,
    ) -> io::Result<Self> {
        let addresses = listeners.iter().map(|listener| listener.local_addr());
        let addresses = addresses.collect::<io::Result<_>>()?;
        let scheme = match settings.security.current().tls {
            Some(_) => "https",
            None => "http",
        };
        let routes = Arc::new(Routes::start(settings, sources)?);
        let (stop, stopping) = watch::channel(false);
        let (report, started) = std::sync::mpsc::sync_channel(1);
        // The runtime is created and dropped on its own thread, since the caller may be inside another.
        let thread = spawn_background("hw-http", move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            let served = runtime.and_then(|runtime| {
                runtime.block_on(async {
                    let listeners = listeners.into_iter().map(TcpListener::from_std);
                    let listeners = listeners.collect::<io::Result<_>>()?;
                    let _ = report.send(Ok(()));
                    serve(listeners, routes, stopping).await;
                    Ok(())
                })
            });
            let _ = report.try_send(served);
        })?;
        started.recv().map_err(io::Error::other)??;
        Ok(Self {
            addresses,
            scheme,
            pid: std::process::id(),
            running: Some((stop, thread)),
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        match self.running.take() {
            Some((stop, thread)) if self.pid == std::process::id() => {
                stop.send_replace(true);
                let _ = thread.join();
            }
            inherited => std::mem::forget(inherited),
        }
    }
}

async fn serve(
    mut listeners: Vec<TcpListener>,
    routes: Arc<Routes>,
    mut stopping: watch::Receiver<bool>,
) {
    let mut connections = tokio::task::JoinSet::new();
    loop {
        // Each address comes first in turn, so that a busy one can't starve the others.
        listeners.rotate_left(1);
        tokio::select! {
            biased;
            _ = stopping.changed() => break,
            Some(_) = connections.join_next() => {}
            accepted = accept(&listeners) => match accepted {
                Ok((stream, client)) => {
                    let (peer, routes) = (routes.peers.admit(), routes.clone());
                    connections.spawn(connection::run(stream, client, peer, routes, stopping.clone()));
                    // Lets an evicted connection close before the next one opens.
                    tokio::task::yield_now().await;
                }
                Err(error) => {
                    // The usual cause is a lack of file descriptors.
                    tracing::debug!(%error, "can't accept a connection");
                    routes.peers.evict_idlest();
                    sleep(Duration::from_millis(5)).await;
                }
            },
        }
    }
    drop(listeners);
    let all_closed = async { while connections.join_next().await.is_some() {} };
    let _ = timeout(GRACE, all_closed).await;
}

async fn accept(listeners: &[TcpListener]) -> io::Result<(TcpStream, SocketAddr)> {
    poll_fn(|context| {
        let mut polls = listeners.iter().map(|each| each.poll_accept(context));
        polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
    })
    .await
}
