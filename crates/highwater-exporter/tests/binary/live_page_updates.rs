#![cfg(feature = "page")]

#[path = "../../../highwater-report/tests/report/browser.rs"]
mod browser;

use crate::harness::process::{Running, command};
use crate::harness::trainers::{dead, live, with_rows};
use crate::nvml::FakeNvml;
use browser::Browser;
use tempfile::TempDir;

#[test]
#[ignore = "needs Chromium; run tests/run"]
fn in_a_browser_it_updates_and_names_stay_text() {
    let dir = TempDir::new().unwrap();
    let mut status = with_rows("a", 2);
    status.steps = 41;
    status.devices[0].scopes[0].scope = "<script>".into();
    let folder = live(&dir, &status);
    let exporter = Running::on(&dir);
    let url = format!("http://{}/", exporter.address);
    let mut browser = Browser::open(&url);
    browser.wait_for("41 steps");
    browser.wait_for("<script>");
    let active = "document.querySelectorAll('script, img').length";
    let own = browser.evaluate(active);
    browser.evaluate("window.firstLoad = true");

    status.steps = 42;
    status.run = "</title><script>window.ran=1</script>".into();
    status.devices[0].scopes[1].scope = "\"><img src=x onerror=window.ran=1>".into();
    folder.write(&status).unwrap();
    for text in ["42 steps", &status.run, &status.devices[0].scopes[1].scope] {
        browser.wait_for(text);
    }
    assert_eq!(browser.evaluate("window.firstLoad && !window.ran"), true);
    assert_eq!(browser.evaluate(active), own);
    assert!(
        browser.requested.len() >= 2 && browser.requested.iter().all(|requested| *requested == url),
        "{:?}",
        browser.requested
    );
}

#[test]
fn it_shows_trainers_gpus_and_what_was_left_out() {
    let (dir, nvml) = (
        TempDir::new().unwrap(),
        FakeNvml::new("driver 580\ngpu GPU-a total=1000 used=600\ngpu GPU-b total=1000 memory=3"),
    );
    let status = with_rows("a", 2);
    let _folder = live(&dir, &status);
    dead(&dir, "b", b"garbage");
    let exporter = Running::start(command(&dir).arg("--collector.gpu").envs(nvml.env()));
    exporter.scrape_when("the GPU", |scrape| scrape.succeeded("gpu"));
    let page = exporter.get("/");
    assert_eq!(
        page.header("content-type"),
        Some("text/html; charset=utf-8")
    );
    for text in [
        &status.run,
        "blocks.0.attn.proj",
        "GPU 0: Fake GPU",
        "left out as invalid: 1",
        "Its driver gives no memory figures",
        r#"href="./metrics""#,
    ] {
        assert!(page.text().contains(text), "{text}");
    }
}
