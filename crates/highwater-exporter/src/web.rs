//! The HTTP server. It has one thread for connections, one for rendering, and one for passwords.

mod auth;
mod config;
mod connection;
mod peers;
mod rate_limit;
mod render;
mod routes;
mod security;
mod server;
mod tls;

pub use routes::{Settings, telemetry_path};
pub use security::Security;
pub use server::Server;
