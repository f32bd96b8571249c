//! Web configurations that node_exporter takes, and that ask for nothing insecure.

use crate::harness::process::Running;
use crate::harness::{eventually, http};
use crate::pki::{CLIENTS, Pki, TLS, configured, login, user};
use tokio_rustls::rustls::version::{TLS12, TLS13};

#[test]
fn what_the_exporter_lacks_is_passed_over_with_a_warning() {
    let pki = Pki::new();
    let gcm = "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256";
    let cbc = "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA";
    let pem = serde_json::json!(std::fs::read_to_string(pki.path("client.crt")).unwrap());
    for (more, serves_tls12, warning) in [
        ("http_server_config: {http2: true}", true, "HTTP/1.1"),
        ("http_server_config: {http2: yes}", true, "HTTP/1.1"),
        ("  min_version: TLS10", true, "min_version"),
        (
            "  curve_preferences: [CurveP521, X25519]",
            true,
            "CurveP521",
        ),
        (&format!("  cipher_suites: [{cbc}, {gcm}]"), true, cbc),
        (&format!("  cipher_suites: [{cbc}]"), false, cbc),
        (&format!("  cert: {pem}"), true, "cert_file is given too"),
        ("rate_limit: {burst: 1}", true, "without an interval"),
        (
            "  client_auth_type: VerifyClientCertIfGiven",
            true,
            "keeps no client out",
        ),
        (
            "  client_auth_type: RequestClientCert",
            true,
            "keeps no client out",
        ),
        // These need no warning.
        ("  cipher_suites: [TLS_AES_128_GCM_SHA256]", false, ""),
        ("  cipher_suites: null\n  curve_preferences: ~", true, ""),
        ("  client_auth_type: ''\n  client_ca_file: ''", true, ""),
        ("  prefer_server_cipher_suites: off", true, ""),
        ("http_server_config:\n  headers:\nrate_limit:", true, ""),
        ("rate_limit: {interval: 0, burst: 0}", true, ""),
    ] {
        let exporter = Running::start(&mut configured(&pki, &format!("{TLS}{more}\n")));
        let log = exporter.log();
        let warned = log.lines().find(|line| line.contains("level=warn"));
        assert_eq!(warned.is_some(), !warning.is_empty(), "{more}\n{log}");
        assert!(warned.unwrap_or("").contains(warning), "{more}\n{log}");
        let status = |version| Some(pki.get(exporter.address, None, version).ok()?.status);
        assert_eq!(status(&TLS13), Some(200), "{more}");
        assert_eq!(status(&TLS12), serves_tls12.then_some(200), "{more}");
    }
}

#[test]
fn headers_may_be_numbers_blank_or_several_lines() {
    let yaml = "
http_server_config:
  headers:
    X-XSS-Protection: 0
    X-Frame-Options:
    Content-Security-Policy: |
      default-src 'self';
      img-src *
";
    let pki = Pki::new();
    let response = Running::start(&mut configured(&pki, yaml)).get("/-/healthy");
    assert_eq!(response.header("x-xss-protection"), Some("0"));
    assert_eq!(response.header("x-frame-options"), None);
    assert_eq!(
        response.header("content-security-policy"),
        Some("default-src 'self'; img-src *")
    );
}

#[test]
fn the_rate_limit_counts_every_request() {
    let pki = Pki::new();
    let yaml = user("prom", "right") + "rate_limit:\n  interval: 1h30m\n  burst: 3\n";
    let exporter = Running::start(&mut configured(&pki, &yaml));
    let get = |path, credentials| http::get(exporter.address, path, &login(credentials));
    assert_eq!(get("/metrics", "prom:right").status, 200);
    assert_eq!(get("/metrics", "prom:wrong").status, 401);
    assert_eq!(get("/-/healthy", "prom:right").status, 200);
    let refused = get("/metrics", "prom:right");
    assert!(refused.status == 429 && refused.text().contains("rate_limit"));
    let seconds: u32 = refused.header("retry-after").unwrap().parse().unwrap();
    assert!((5000..=5400).contains(&seconds), "{seconds}");

    for interval in ["'250ms'", "0.25s", "250000000"] {
        let yaml = format!("rate_limit: {{interval: {interval}, burst: 1}}");
        let exporter = Running::start(&mut configured(&pki, &yaml));
        for status in [429, 200] {
            eventually(interval, || {
                (exporter.get("/-/healthy").status == status).then_some(())
            });
        }
    }
}

#[test]
fn allowed_names_narrow_the_trusted_clients_and_never_lapse() {
    let (pki, stranger) = (Pki::new(), Pki::new());
    let allowing = |names| format!("{TLS}{CLIENTS}  client_allowed_sans: [{names}]\n");
    let exporter = Running::start(&mut configured(&pki, &allowing("other, 127.0.0.1")));
    for version in [&TLS12, &TLS13] {
        assert!(pki.get(exporter.address, Some(&pki), version).is_ok());
        // It has the right name, from another authority.
        assert!(pki.get(exporter.address, Some(&stranger), version).is_err());
    }

    let exporter = Running::start(&mut configured(&pki, &allowing("127.0.0.10")));
    let draft = pki.write("draft.yml", &format!("{TLS}{CLIENTS}"));
    std::fs::rename(draft, pki.path("web.yml")).unwrap();
    eventually("both warnings", || {
        assert!(pki.get(exporter.address, Some(&pki), &TLS13).is_err());
        exporter.log().find("has no allowed name")?;
        exporter
            .log()
            .find("dropping client_allowed_sans takes a restart")
    });
    assert_eq!(exporter.log().matches("has no allowed name").count(), 1);
}
