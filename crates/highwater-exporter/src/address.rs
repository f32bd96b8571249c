//! Turns listen addresses, spelt as Prometheus's exporters spell them, into listening sockets.

use crate::error::Error;
use socket2::{Domain, Socket, Type};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

/// Room for a burst of connections, so that none waits for a retransmission.
const BACKLOG: i32 = 1024;
const CURE: &str = "write HOST:PORT, such as 127.0.0.1:10090, or :PORT for all interfaces";

/// Listens on each address, with `offset` added to its port unless that is 0.
///
/// Of two addresses that overlap, such as `:9000` and `127.0.0.1:9000`, the later one is used.
pub fn listen(addresses: &[String], offset: u32) -> Result<Vec<TcpListener>, Error> {
    let invalid = |address: &str, reason| Error::Address {
        address: address.to_owned(),
        reason,
    };
    if addresses.is_empty() {
        return Err(invalid("", format!("no address was given; {CURE}")));
    }
    let mut bound: Vec<(SocketAddr, TcpListener)> = Vec::new();
    for address in addresses.iter().rev() {
        let candidates = resolve(address, offset).map_err(|reason| invalid(address, reason))?;
        let Some((&preferred, others)) = candidates.split_first() else {
            return Err(invalid(address, format!("its host has no address; {CURE}")));
        };
        match bound.iter().find(|(later, _)| overlap(preferred, *later)) {
            Some((later, _)) => {
                tracing::info!(address, %later, "a later address replaces this one")
            }
            None => bound.push(bind_first(preferred, others)?),
        }
    }
    Ok(bound.into_iter().rev().map(|(_, socket)| socket).collect())
}

/// Whether one socket would take connections that are meant for the other.
fn overlap(a: SocketAddr, b: SocketAddr) -> bool {
    // An IPv6 socket on all interfaces takes IPv4 too.
    let covers = |wide: SocketAddr, other: SocketAddr| {
        wide.ip().is_unspecified() && (wide.is_ipv6() || other.is_ipv4())
    };
    a.port() != 0 && a.port() == b.port() && (a.ip() == b.ip() || covers(a, b) || covers(b, a))
}

/// Binds the first of a host's addresses that this machine has.
fn bind_first(
    address: SocketAddr,
    others: &[SocketAddr],
) -> Result<(SocketAddr, TcpListener), Error> {
    match (bind(address), others) {
        (Ok(listener), _) => Ok((address, listener)),
        // If the port is taken, another address of the same host would put two servers behind it.
        (Err(cause), [next, rest @ ..]) if cause.kind() != io::ErrorKind::AddrInUse => {
            bind_first(*next, rest)
        }
        (Err(cause), _) => Err(Error::Bind { address, cause }),
    }
}

fn resolve(address: &str, offset: u32) -> Result<Vec<SocketAddr>, String> {
    let (host, port) =
        (address.trim().rsplit_once(':')).ok_or(format!("it has no port; {CURE}"))?;
    let port = match port.parse::<u16>() {
        Ok(0) => 0,
        Ok(port) => u16::try_from(u64::from(port) + u64::from(offset)).map_err(|_| {
            format!("its port plus the local rank, {offset}, is past 65535; choose a lower port")
        })?,
        Err(_) => return Err(format!("{port:?} is not a port; {CURE}")),
    };
    if host.is_empty() {
        // The second is for a kernel without IPv6.
        return Ok(vec![
            (Ipv6Addr::UNSPECIFIED, port).into(),
            (Ipv4Addr::UNSPECIFIED, port).into(),
        ]);
    }
    if host == "*" {
        // glibc would take it for the loopback address.
        return Err(format!("* is not a host; {CURE}"));
    }
    if host.contains('/') {
        return Err(format!("it is a URL; {CURE}"));
    }
    let mut addresses: Vec<_> = format!("{host}:{port}")
        .to_socket_addrs()
        .map_err(|error| format!("{error}; {CURE}"))?
        .collect();
    addresses.sort_by_key(SocketAddr::is_ipv6);
    Ok(addresses)
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

#[cfg(test)]
mod tests {
    use super::{overlap, resolve};

    fn first(address: &str, offset: u32) -> String {
        resolve(address, offset).unwrap()[0].to_string()
    }

    #[test]
    fn addresses_are_read_as_prometheus_spells_them() {
        assert_eq!(first(":10090", 0), "[::]:10090");
        assert_eq!(first(" 127.0.0.1:10090\r", 3), "127.0.0.1:10093");
        assert_eq!(first("[::1]:80", 0), "[::1]:80");
        assert_eq!(first("localhost:80", 0), "127.0.0.1:80");
        assert_eq!(first("127.0.0.1:0", 3), "127.0.0.1:0");
    }

    #[test]
    fn addresses_overlap_if_they_share_a_port_and_an_interface() {
        for (a, b, expected) in [
            (":80", "127.0.0.1:80", true),
            (":80", "[::1]:80", true),
            ("0.0.0.0:80", "[::]:80", true),
            ("localhost:80", "127.0.0.1:80", true),
            ("0.0.0.0:80", "[::1]:80", false),
            ("127.0.0.1:80", "127.0.0.2:80", false),
            (":80", ":81", false),
            ("127.0.0.1:0", "127.0.0.1:0", false),
        ] {
            let [a, b] = [a, b].map(|address| resolve(address, 0).unwrap()[0]);
            assert_eq!([overlap(a, b), overlap(b, a)], [expected; 2], "{a} {b}");
        }
    }

    #[test]
    fn a_wrong_address_is_explained() {
        for (address, offset, words) in [
            ("10090", 0, "no port"),
            ("127.0.0.1:70000", 0, "not a port"),
            ("http://127.0.0.1:80", 0, "URL"),
            ("*:80", 0, ":PORT for all interfaces"),
            ("127.0.0.1:65535", 1, "local rank"),
        ] {
            let reason = resolve(address, offset).unwrap_err();
            assert!(reason.contains(words), "{address}: {reason}");
        }
    }
}
