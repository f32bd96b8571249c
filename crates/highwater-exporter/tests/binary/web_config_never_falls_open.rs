use crate::harness::process::{Reaped, Running, command, logged_address, refusal};
use crate::harness::trainers::{live, status};
use crate::harness::{eventually, http};
use crate::pki::{CLIENTS, Pki, TLS, configured, login, user};
use serde_json::{Value, json};
use std::io::{Read, Write};
use std::process::Command;
use tempfile::TempDir;
use tokio_rustls::rustls::version::{TLS12, TLS13};

#[test]
fn every_route_needs_the_right_password() {
    let pki = Pki::new();
    let exporter = Running::start(&mut configured(&pki, &user("prom", "pä:ss")));
    for path in ["/metrics", "/", "/-/healthy", "/-/ready"] {
        assert_eq!(
            http::get(exporter.address, path, &login("prom:pä:ss")).status,
            200
        );
        let mut wrong = ["prom:wrong", "prom:", "other:pä:ss", ":", "prom"]
            .map(login)
            .to_vec();
        wrong.extend([
            String::new(),
            "Authorization: Basic !\r\n".into(),
            login("prom:pä:ss").replace("Basic", "Bearer"),
        ]);
        for headers in wrong {
            let response = http::get(exporter.address, path, &headers);
            assert_eq!(response.status, 401, "{path} {headers}");
            assert!(
                response
                    .header("www-authenticate")
                    .unwrap()
                    .starts_with("Basic")
            );
        }
    }
}

#[test]
fn a_slow_password_check_holds_up_nobody_who_is_known() {
    let pki = Pki::new();
    // At cost 31 this check takes days.
    let slow = user("slow", "x")
        .replace("basic_auth_users:\n", "")
        .replace("$04$", "$31$");
    let exporter = Running::start(&mut configured(&pki, &(user("prom", "right") + &slow)));
    let get = |credentials| http::get(exporter.address, "/metrics", &login(credentials)).status;
    assert_eq!(get("prom:right"), 200);
    let guess = |_| {
        let mut stream = http::connect(exporter.address);
        stream
            .write_all(http::request("/metrics", &login("slow:guess")).as_bytes())
            .unwrap();
        stream.set_nonblocking(true).unwrap();
        stream
    };
    let guesses: Vec<_> = (0..70).map(guess).collect();
    let refused = eventually("a full queue", || {
        guesses.iter().find(|stream| stream.peek(&mut [0]).is_ok())
    });
    assert_eq!(http::receive(refused).unwrap().status, 503);
    assert_eq!(get("prom:right"), 200);
    assert_eq!(exporter.get("/metrics").status, 401);
}

#[test]
fn tls_admits_only_certificates_from_its_authority() {
    let (pki, stranger) = (Pki::new(), Pki::new());
    let exporter = Running::start(&mut configured(&pki, &format!("{TLS}{CLIENTS}")));
    assert!(exporter.log().contains("https://"));
    for version in [&TLS12, &TLS13] {
        assert_eq!(
            pki.get(exporter.address, Some(&pki), version)
                .unwrap()
                .status,
            200
        );
        assert!(pki.get(exporter.address, None, version).is_err());
        assert!(pki.get(exporter.address, Some(&stranger), version).is_err());
    }
    assert!(
        http::exchange(
            http::connect(exporter.address),
            &http::request("/metrics", "")
        )
        .is_err()
    );

    for cause in ["showed no certificate", "to client_ca_file", "use https"] {
        eventually(cause, || exporter.log().find(cause));
    }

    let optional = CLIENTS.replace("RequireAndVerifyClientCert", "VerifyClientCertIfGiven");
    let exporter = Running::start(&mut configured(&pki, &format!("{TLS}{optional}")));
    assert!(pki.get(exporter.address, None, &TLS13).is_ok());
    assert!(pki.get(exporter.address, Some(&stranger), &TLS13).is_err());
}

#[test]
fn a_trusted_certificate_is_useless_without_its_key() {
    let pki = Pki::new();
    let exporter = Running::start(&mut configured(&pki, &format!("{TLS}{CLIENTS}")));
    std::fs::copy(pki.path("server.key"), pki.path("client.key")).unwrap();
    for version in [&TLS12, &TLS13] {
        assert!(pki.get(exporter.address, Some(&pki), version).is_err());
    }
}

#[test]
fn versions_suites_and_headers_are_as_asked() {
    let pki = Pki::new();
    let works = |more: &str| {
        let exporter = Running::start(&mut configured(&pki, &format!("{TLS}  {more}\n")));
        [&TLS12, &TLS13].map(|version| pki.get(exporter.address, None, version).is_ok())
    };
    assert_eq!(works("min_version: TLS13"), [false, true]);
    assert_eq!(works("max_version: TLS12"), [true, false]);
    assert_eq!(works("curve_preferences: [CurveP256]"), [true, true]);
    assert_eq!(
        works("cipher_suites: [TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256]"),
        [true, true]
    );
    // The server's key is not RSA.
    assert_eq!(
        works("cipher_suites: [TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256]"),
        [false, true]
    );

    let yaml = "http_server_config:\n  http2: false\n  headers:\n    X-Frame-Options: deny\n";
    let exporter = Running::start(&mut configured(&pki, yaml));
    assert_eq!(exporter.get("/").header("x-frame-options"), Some("deny"));
}

#[test]
fn inline_keys_and_a_file_saved_on_windows_work() {
    let pki = Pki::new();
    let inline = |name| json!(std::fs::read_to_string(pki.path(name)).unwrap());
    let yaml = format!(
        "\u{feff}tls_server_config:\n  cert: {}\n  key: {}\n{}",
        inline("server.crt"),
        inline("server.key"),
        user("prom", "x")
    );
    let exporter = Running::start(&mut configured(&pki, &yaml.replace('\n', "\r\n")));
    assert_eq!(pki.get(exporter.address, None, &TLS13).unwrap().status, 401);
}

#[test]
fn whatever_is_not_understood_stops_the_start_by_name() {
    let pki = Pki::new();
    let tls = |more: &str| format!("{TLS}  {more}\n");
    for (yaml, name) in [
        ("basic_auth_user:\n  a: b".into(), "basic_auth_user`"),
        (
            "rate_limit:\n  interval: soon".into(),
            "rate_limit.interval",
        ),
        ("rate_limit:\n  bursts: 5".into(), "bursts"),
        ("basic_auth_users:\n".into(), "basic_auth_users"),
        ("basic_auth_users: {}".into(), "basic_auth_users"),
        ("basic_auth_users:\n  prom: hunter2".into(), "bcrypt"),
        (
            "basic_auth_users:\n  prom:hunter2".into(),
            "basic_auth_users has no keys under it; indent them below it, each with a space after \
             the colon",
        ),
        (user("prom", "x").replace("$2y$", "$9z$"), "bcrypt"),
        (user("a", "x") + &user("b", "y"), "basic_auth_users"),
        (user("a", "x") + "---\n" + TLS, "more than one document"),
        ("tls_server_config:\n".into(), "tls_server_config"),
        (
            "tls_server_config:\n  cert_file: server.crt".into(),
            "key_file",
        ),
        (TLS.replace("server.crt", "absent.crt"), "absent.crt"),
        (TLS.replace("server.crt", "server.key"), "cert_file"),
        (TLS.replace("server.key", "server.crt"), "key_file"),
        (TLS.replace("server.key", "client.key"), "pair"),
        (tls("cert: hunter2"), "not both"),
        (tls("client_ca_file: ca.crt"), "client_auth_type"),
        (tls("client_auth_type:"), "client_auth_type"),
        (
            tls("client_auth_type: RequireAndVerifyClientCert"),
            "client_ca_file",
        ),
        (
            tls("client_auth_type: RequireAnyClientCert"),
            "client_auth_type",
        ),
        (
            tls("client_allowed_sans: [prometheus]"),
            "client_allowed_sans",
        ),
        (
            format!("{TLS}{CLIENTS}  client_allowed_sans: []"),
            "client_allowed_sans",
        ),
        (
            format!("{TLS}{CLIENTS}  client_allowed_sans:"),
            "client_allowed_sans",
        ),
        (
            tls("client_auth_type: RequestClientCert\n  client_ca_file: ca.crt"),
            "anyone can make",
        ),
        (tls("min_version: SSL3"), "min_version"),
        (
            tls("min_version: TLS10\n  max_version: TLS11"),
            "max_version",
        ),
        (
            tls("min_version: TLS13\n  max_version: TLS12"),
            "max_version",
        ),
        (tls("cipher_suites: [TLS_RSA_WITH_RC4_128_SHA]"), "RC4"),
        (tls("curve_preferences: [CurveP521]"), "curve_preferences"),
        ("http_server_config:\n  http2: maybe".into(), "http2"),
        (
            "http_server_config:\n  headers:\n    Server: x".into(),
            "headers.Server",
        ),
        ("hunter2".into(), "should be YAML"),
        ("# nothing yet".into(), "empty"),
    ] {
        let said = refusal(&mut configured(&pki, &yaml));
        assert!(
            said.contains(name) && !said.contains("hunter2"),
            "{yaml}\n{said}"
        );
    }
    let said = refusal(
        command(pki.path("status"))
            .arg("--web.config.file")
            .arg(pki.path("absent.yml")),
    );
    assert!(said.contains("absent.yml"));
}

#[test]
fn passwords_rotate_but_never_lapse() {
    let pki = Pki::new();
    let exporter = Running::start(&mut configured(&pki, &user("prom", "old")));
    let get = |credentials| http::get(exporter.address, "/metrics", &login(credentials)).status;
    assert_eq!(get("prom:old"), 200);
    for (yaml, warning) in [
        ("", "is empty"),
        ("http_server_config: {}", "takes a restart"),
        ("typo: 1", "typo"),
    ] {
        std::fs::rename(pki.write("draft.yml", yaml), pki.path("web.yml")).unwrap();
        eventually(warning, || {
            assert_eq!(
                (exporter.get("/metrics").status, get("prom:old")),
                (401, 200)
            );
            exporter.log().find(warning)
        });
    }
    pki.write("web.yml", &user("prom", "new"));
    eventually("the new password", || {
        (get("prom:new") == 200).then_some(())
    });
    assert_eq!(get("prom:old"), 401);
}

#[test]
fn a_renewed_certificate_is_picked_up() {
    let (pki, renewed) = (Pki::new(), Pki::new());
    let exporter = Running::start(&mut configured(&pki, TLS));
    assert!(renewed.get(exporter.address, None, &TLS13).is_err());
    for name in ["server.crt", "server.key"] {
        std::fs::copy(renewed.path(name), pki.path(name)).unwrap();
    }
    eventually("the new certificate", || {
        renewed.get(exporter.address, None, &TLS13).ok()
    });
}

#[test]
fn a_file_that_keeps_its_size_and_date_is_picked_up() {
    let pki = Pki::new();
    let exporter = Running::start(&mut configured(&pki, &user("prom", "old")));
    // As `cp -p` or `rsync -t` can leave it. A `chmod` that mends a file changes neither, too.
    let date = pki.path("web.yml").metadata().unwrap().modified().unwrap();
    let draft = pki.write("draft.yml", &user("prom", "new"));
    let file = std::fs::File::open(&draft).unwrap();
    file.set_modified(date).unwrap();
    std::fs::rename(draft, pki.path("web.yml")).unwrap();
    eventually("the old password to lapse", || {
        (http::get(exporter.address, "/metrics", &login("prom:old")).status == 401).then_some(())
    });
}

#[test]
fn a_busy_connection_does_not_outlast_the_rules_that_admitted_it() {
    let pki = Pki::new();
    let exporter = Running::start(&mut configured(&pki, "http_server_config: {}"));
    let mut stream = http::connect(exporter.address);
    let mut is_answered = || {
        let _ = stream.write_all(b"HEAD /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n");
        stream.read(&mut [0; 4096]).is_ok_and(|bytes| bytes > 0)
    };
    assert!(is_answered() && is_answered());
    pki.write("web.yml", &format!("{TLS}{CLIENTS}"));
    eventually("the connection to close", || (!is_answered()).then_some(()));
    assert!(pki.get(exporter.address, Some(&pki), &TLS13).is_ok());
}

#[test]
#[ignore = "needs Prometheus; run tests/run"]
fn prometheus_scrapes_over_tls_with_a_password_and_a_certificate() {
    let pki = Pki::new();
    let mut trainer = status("a");
    trainer.run = "a \"quote\", a \\, a\nnewline, \r\0 and 🌊".into();
    let _trainer = live(pki.path("status"), &trainer);
    let exporter = Running::start(&mut configured(
        &pki,
        &format!("{TLS}{CLIENTS}{}", user("prom", "right")),
    ));
    let job = |name: &str, password: &str, tls_config: Value| {
        json!({
            "job_name": name, "scheme": "https", "scrape_interval": "3s", "tls_config": tls_config,
            "basic_auth": {"username": "prom", "password": password},
            "static_configs": [{"targets": [exporter.address.to_string()]}],
        })
    };
    let full = json!({"ca_file": "ca.crt", "cert_file": "client.crt", "key_file": "client.key"});
    let jobs = [
        job("right", "right", full.clone()),
        job("password", "wrong", full),
        job("certificate", "right", json!({"ca_file": "ca.crt"})),
    ];
    let data = TempDir::new().unwrap();
    let mut prometheus = Command::new("prometheus");
    prometheus
        .arg("--web.listen-address=127.0.0.1:0")
        .arg("--storage.tsdb.path")
        .arg(data.path());
    prometheus.arg("--config.file").arg(pki.write(
        "prometheus.yml",
        &json!({"scrape_configs": jobs}).to_string(),
    ));
    let (_prometheus, log) = Reaped::logged(&mut prometheus);
    let address = eventually("Prometheus", || {
        logged_address(&std::fs::read_to_string(&log).unwrap(), "Listening on")
    });
    let api = |path: &str| {
        // HTTP/1.0, so that the reply isn't chunked.
        let response = http::exchange(
            http::connect(address),
            &format!("GET /api/v1/{path} HTTP/1.0\r\n\r\n"),
        )
        .unwrap();
        serde_json::from_slice::<Value>(&response.body)
            .ok()
            .map(|reply| reply["data"].clone())
    };
    for (job, error) in [("password", "401"), ("certificate", "certificate required")] {
        eventually(error, || {
            let targets = api("targets")?;
            let target = targets["activeTargets"]
                .as_array()?
                .iter()
                .find(|target| target["scrapePool"] == job)?;
            target["lastError"].as_str()?.find(error)
        });
    }
    let found = eventually("a sample", || {
        let result = api("query?query=highwater_allocated_bytes")?["result"]
            .as_array()?
            .clone();
        (!result.is_empty()).then_some(result)
    });
    assert_eq!(found.len(), 1);
    assert_eq!(found[0]["metric"]["job"], "right");
    // Control characters arrive spelt out, and all else as it is.
    let run = r#"a "quote", a \, a\nnewline, \r\u{0} and 🌊"#;
    assert_eq!(found[0]["metric"]["run"], run);
    assert_eq!(found[0]["value"][1], "1000");
}
