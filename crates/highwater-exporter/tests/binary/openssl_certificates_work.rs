//! Certificates from OpenSSL's usual recipes, shown by a client that isn't rustls.

use crate::harness::eventually;
use crate::harness::process::Running;
use crate::pki::{CLIENTS, Pki, TLS, configured};
use std::process::Command;

const EC: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";

fn openssl(pki: &Pki, arguments: &str) {
    let mut command = Command::new("openssl");
    command
        .args(arguments.split_whitespace())
        .current_dir(pki.path(""));
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

/// The result is marked as an authority, unless `options` says otherwise.
fn req_x509(pki: &Pki, name: &str, options: &str) {
    let files = format!("-keyout {name}.key -out {name}.crt");
    openssl(
        pki,
        &format!("req -x509 -nodes -subj /CN={name} {files} {options}"),
    );
}

/// Before OpenSSL 3.2 the result has version 1, unless `options` adds extensions.
fn sign(pki: &Pki, name: &str, authority: &str, options: &str) {
    let files = format!("-keyout {name}.key -out {name}.csr");
    openssl(
        pki,
        &format!("req -new -nodes {EC} -subj /CN={name} {files}"),
    );
    let issuer = format!("-CA {authority}.crt -CAkey {authority}.key -set_serial 1");
    openssl(
        pki,
        &format!("x509 -req -in {name}.csr -out {name}.crt {issuer} {options}"),
    );
}

/// An exporter that trusts these certificates, and has `more` in its `tls_server_config`.
fn trusting(pki: &Pki, names: &[&str], more: &str) -> Running {
    let read = |name| std::fs::read_to_string(pki.path(&format!("{name}.crt"))).unwrap();
    pki.write("clients.crt", &names.iter().map(read).collect::<String>());
    let clients = CLIENTS.replace("ca.crt", "clients.crt");
    Running::start(&mut configured(pki, &format!("{TLS}{clients}{more}")))
}

/// Whether this client gets the metrics. The answer must be the same under TLS 1.2 and 1.3.
#[track_caller]
fn is_served(pki: &Pki, exporter: &Running, name: &str) -> bool {
    let [tls12, tls13] = ["1.2", "1.3"].map(|version| {
        let output = Command::new("curl")
            .args(["--disable", "--silent", "--noproxy", "*", "--insecure"])
            .args(["--tls-max", version])
            .args([
                "--cert",
                &format!("{name}.crt"),
                "--key",
                &format!("{name}.key"),
            ])
            .arg(format!("https://{}/metrics", exporter.address))
            .current_dir(pki.path(""))
            .output()
            .unwrap();
        String::from_utf8_lossy(&output.stdout).contains("highwater_build_info")
    });
    assert_eq!(tls12, tls13, "{name}");
    tls13
}

#[track_caller]
fn assert_refused(pki: &Pki, exporter: &Running, name: &str, cause: &str) {
    assert!(!is_served(pki, exporter, name), "{name}");
    eventually(cause, || exporter.log().find(cause));
}

#[test]
#[ignore = "needs openssl and curl; run tests/run"]
fn a_self_signed_client_is_served_if_it_is_trusted() {
    let pki = Pki::new();
    req_x509(&pki, "rsa", "-newkey rsa:2048");
    req_x509(&pki, "ec", EC);
    req_x509(&pki, "ed25519", "-newkey ed25519");
    req_x509(
        &pki,
        "server-only",
        &format!("{EC} -addext extendedKeyUsage=serverAuth"),
    );
    let exporter = trusting(&pki, &["rsa", "ec", "ed25519", "server-only"], "");
    for name in ["rsa", "ec", "ed25519"] {
        assert!(
            is_served(&pki, &exporter, name),
            "{name}: {}",
            exporter.log()
        );
    }
    assert_refused(
        &pki,
        &exporter,
        "server-only",
        "extendedKeyUsage=clientAuth",
    );
    // The same subject, with another key.
    req_x509(&pki, "ec", EC);
    assert_refused(&pki, &exporter, "ec", "to client_ca_file");
}

#[test]
#[ignore = "needs openssl and curl; run tests/run"]
fn certificates_that_a_trusted_authority_signed_work_on_both_sides() {
    let pki = Pki::new();
    req_x509(&pki, "authority", "-newkey rsa:2048");
    sign(&pki, "server", "authority", "");
    sign(&pki, "plain", "authority", "");
    req_x509(
        &pki,
        "marked",
        &format!("{EC} -CA authority.crt -CAkey authority.key"),
    );
    sign(&pki, "expired", "authority", "-days 0");
    let exporter = trusting(&pki, &["authority"], "");
    for name in ["plain", "marked"] {
        assert!(
            is_served(&pki, &exporter, name),
            "{name}: {}",
            exporter.log()
        );
    }
    // It is valid only during the second in which it was made.
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_refused(&pki, &exporter, "expired", "renew it");
    // Another authority of the same name.
    req_x509(&pki, "authority", "-newkey rsa:2048");
    sign(&pki, "plain", "authority", "");
    assert_refused(&pki, &exporter, "plain", "to client_ca_file");
}

#[test]
#[ignore = "needs openssl and curl; run tests/run"]
fn a_trusted_certificate_that_is_no_authority_admits_only_itself() {
    let pki = Pki::new();
    req_x509(&pki, "authority", EC);
    pki.write("leaf.ext", "basicConstraints=CA:FALSE");
    sign(&pki, "leaf", "authority", "-extfile leaf.ext");
    sign(&pki, "old-child", "leaf", "");
    sign(&pki, "new-child", "leaf", "-extfile leaf.ext");
    for trusted in [&["leaf"][..], &["leaf", "ca"]] {
        let exporter = trusting(&pki, trusted, "");
        assert!(is_served(&pki, &exporter, "leaf"));
        assert_refused(&pki, &exporter, "old-child", "to client_ca_file");
        assert_refused(&pki, &exporter, "new-child", "to client_ca_file");
    }
}

#[test]
#[ignore = "needs openssl and curl; run tests/run"]
fn each_kind_of_alternative_name_can_be_allowed() {
    let pki = Pki::new();
    let clients = [
        ("dns", "DNS:prometheus.example", true),
        ("email", "DNS:other.example,email:ops@example.org", true),
        ("uri", "URI:spiffe://example.org/prometheus", true),
        ("ipv6", "IP:2001:db8:0:0:0:0:0:1", true),
        ("wildcard", "DNS:*.example", false),
        // The subject's common name doesn't count.
        ("prometheus.example", "DNS:other.example", false),
    ];
    for (name, alternatives, _) in clients {
        req_x509(
            &pki,
            name,
            &format!("{EC} -addext subjectAltName={alternatives}"),
        );
    }
    let allowed = "  client_allowed_sans: [prometheus.example, ops@example.org, \
                   'spiffe://example.org/prometheus', '2001:db8::1']";
    let exporter = trusting(&pki, &clients.map(|(name, ..)| name), allowed);
    for (name, _, expected) in clients {
        assert_eq!(is_served(&pki, &exporter, name), expected, "{name}");
    }
    eventually("the names that it has", || exporter.log().find("*.example"));
}
