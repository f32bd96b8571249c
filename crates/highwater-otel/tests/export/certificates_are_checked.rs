use crate::certificates::{
    CERTIFICATE, CLIENT_CERTIFICATE, CLIENT_KEY, Identity, for_host, like_openssl,
};
use crate::trainer::{ENDPOINT, assert_says, one_step};

const HOST: &str = "127.0.0.1";

/// Returns how many spans arrived at `server`, and the warnings.
fn export(server: &Identity, trusted: &str) -> (usize, Vec<String>) {
    let receiver = server.receiver(None);
    let url = format!("https://{}", receiver.address);
    let warnings = one_step(&[(ENDPOINT, &url), (CERTIFICATE, trusted)]);
    (receiver.spans().len(), warnings)
}

#[test]
fn https_checks_the_collector_and_proves_the_client() {
    let [server, client] = [(); 2].map(|()| Identity::new(for_host(HOST), None));
    let receiver = server.receiver(Some(&client));
    let export = |trusted: &str, key: &str| {
        one_step(&[
            (ENDPOINT, &format!("https://{}", receiver.address)),
            (CERTIFICATE, trusted),
            (CLIENT_CERTIFICATE, &client.certificate_file),
            (CLIENT_KEY, key),
        ])
    };

    let untrusted = ["invalid peer certificate", "OTLP_CERTIFICATE"];
    assert_says(&export("", &client.key_file), &untrusted);
    assert_says(
        &export(&client.certificate_file, &client.key_file),
        &untrusted,
    );
    assert_says(
        &export(&server.key_file, &client.key_file),
        &["server.key", "PEM"],
    );
    assert_says(
        &export(&server.certificate_file, &server.key_file),
        &["no pair"],
    );
    assert_says(&export(&server.certificate_file, ""), &["set both"]);
    assert!(receiver.spans().is_empty());
    assert_eq!(export(&server.certificate_file, &client.key_file), [""; 0]);
    assert_eq!(receiver.spans().len(), 3);
}

#[test]
fn a_collector_is_trusted_by_its_own_certificate_or_its_issuers() {
    let self_signed = Identity::new(like_openssl(HOST), None);
    let authority = Identity::new(like_openssl("authority.example"), None);
    let issued = Identity::new(for_host(HOST), Some(&authority));
    for (server, trusted) in [
        (&self_signed, &self_signed),
        (&issued, &authority),
        (&issued, &issued),
    ] {
        assert_eq!(export(server, &trusted.certificate_file), (3, vec![]));
    }
}

#[test]
fn a_trusted_certificate_must_still_be_the_collectors_current_one_for_that_host() {
    let mut past = like_openssl(HOST);
    past.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let [good, namesake] = [(); 2].map(|()| Identity::new(like_openssl(HOST), None));
    let expired = Identity::new(past, None);
    let elsewhere = Identity::new(like_openssl("other.example"), None);
    for (server, trusted, words) in [
        (&good, &namesake, ["is not trusted", CERTIFICATE]),
        (&expired, &expired, ["expired", "Renew"]),
        (&elsewhere, &elsewhere, ["subjectAltName", ENDPOINT]),
    ] {
        let (spans, warnings) = export(server, &trusted.certificate_file);
        assert_eq!(spans, 0);
        assert_says(&warnings, &words);
        assert_eq!(warnings[0].contains(CERTIFICATE), words[1] == CERTIFICATE);
    }
}

#[test]
fn a_wrong_certificate_file_is_named_and_a_key_is_never_printed() {
    let server = Identity::new(for_host(HOST), None);
    let der = format!("{}.der", server.certificate_file);
    std::fs::write(&der, &server.der).unwrap();
    let key_text = std::fs::read_to_string(&server.key_file).unwrap();
    for (value, cure) in [
        (&format!("{der}.missing"), "check the path"),
        (&der, "name a PEM file"),
        (&key_text, "give the path"),
    ] {
        let (_, warnings) = export(&server, value);
        assert_says(&warnings, &["no traces are exported", CERTIFICATE, cure]);
        assert!(!warnings[0].contains("PRIVATE KEY"));
    }
}

#[test]
fn a_missing_or_unknown_client_certificate_is_named() {
    let [server, client, stranger] = [(); 3].map(|()| Identity::new(for_host(HOST), None));
    let receiver = server.receiver(Some(&client));
    for (certificate, key) in [("", ""), (&stranger.certificate_file, &stranger.key_file)] {
        let warnings = one_step(&[
            (ENDPOINT, &format!("https://{}", receiver.address)),
            (CERTIFICATE, &server.certificate_file),
            (CLIENT_CERTIFICATE, certificate),
            (CLIENT_KEY, key),
        ]);
        assert_says(
            &warnings,
            &["wants a client certificate", CLIENT_CERTIFICATE],
        );
    }
}
