use crate::harness::process::{Running, binary, logged_address};
use crate::harness::{eventually, http};
use std::net::TcpListener;
use std::process::Command;
use tempfile::TempDir;

fn listening_on(dir: &TempDir, addresses: &[&str]) -> Running {
    let mut command = Command::new(binary());
    command
        .args(["--no-collector.gpu", "--status.dir"])
        .arg(dir.path());
    for address in addresses {
        command.args(["--web.listen-address", address]);
    }
    Running::start(&mut command)
}

/// How many sockets the exporter listens on, as the kernel tells.
fn listeners(exporter: &Running) -> usize {
    let open = std::fs::read_dir(format!("/proc/{}/fd", exporter.pid())).unwrap();
    let open: Vec<_> = open
        .flat_map(|fd| fd.ok()?.path().read_link().ok())
        .collect();
    let tables = ["tcp", "tcp6"]
        .map(|name| std::fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
    let is_its_listener = |line: &&str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        fields[3] == "0A" && open.contains(&format!("socket:[{}]", fields[9]).into())
    };
    tables.concat().lines().filter(is_its_listener).count()
}

#[test]
fn a_repeated_flag_serves_each_address() {
    let dir = TempDir::new().unwrap();
    let exporter = listening_on(&dir, &["127.0.0.1:0", "127.0.0.1:0"]);
    let second = eventually("the second address", || {
        logged_address(&exporter.log(), "also listening")
    });
    assert_ne!(second, exporter.address);
    assert_eq!(listeners(&exporter), 2);
    for address in [exporter.address, second] {
        let response = http::get(address, "/metrics", "");
        assert!(response.text().contains("highwater_build_info"));
    }
}

#[test]
fn an_operators_address_replaces_that_of_the_unit_and_the_image() {
    for file in ["systemd/highwater-exporter.service", "Dockerfile"] {
        let path = format!("{}/../../deploy/{file}", env!("CARGO_MANIFEST_DIR"));
        let text = std::fs::read_to_string(path).unwrap();
        let packaged = text.split_once("--web.listen-address=").unwrap().1;
        let packaged = packaged.split([' ', '"']).next().unwrap();
        let dir = TempDir::new().unwrap();
        let exporter = listening_on(&dir, &[packaged, "127.0.0.1:0"]);
        assert_eq!(listeners(&exporter), 1, "{file}");
        assert_eq!(exporter.get("/metrics").status, 200);
    }
}

#[test]
fn of_addresses_that_overlap_the_last_is_served() {
    let dir = TempDir::new().unwrap();
    let free = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let (all, one) = (format!(":{}", free.port()), free.to_string());
    let exporter = listening_on(&dir, &[&all, &one, &one]);
    assert_eq!((exporter.address, listeners(&exporter)), (free, 1));
    assert_eq!(exporter.get("/metrics").status, 200);
}
