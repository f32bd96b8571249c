#![cfg(feature = "page")]

#[path = "../../../highwater-report/tests/report/browser.rs"]
mod browser;

use crate::harness::eventually;
use crate::harness::process::{Running, command};
use crate::harness::trainers::{backdate, dead, ended, live, status, with_rows};
use crate::nvml::FakeNvml;
use browser::Browser;
use highwater_status::ExitReason;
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

#[test]
fn a_death_stays_on_the_page_for_a_day_and_leaves_the_metrics() {
    let dir = TempDir::new().unwrap();
    for (run, reason, hours) in [
        ("died-at-night", ExitReason::OutOfMemory, 9_u32),
        ("finished-at-night", ExitReason::Finished, 9),
        ("died-long-ago", ExitReason::OutOfMemory, 25),
    ] {
        let mut status = ended(status(run), reason, f64::from(hours * 3600));
        status.run = run.into();
        backdate(&dead(&dir, run, &status.to_json()), u64::from(hours * 3600));
    }
    let exporter = Running::on(&dir);
    for _ in 0..2 {
        let page = exporter.get("/").text().to_owned();
        assert!(page.contains("died-at-night") && page.contains("Died 9 h ago"));
        assert!(!page.contains("finished-at-night") && !page.contains("died-long-ago"));
        assert!(!exporter.scrape().text.contains("died-at-night"));
    }
}

#[test]
fn it_says_why_gpus_are_missing_or_full() {
    let (dir, nvml) = (TempDir::new().unwrap(), FakeNvml::new(""));
    let exporter = Running::start(command(&dir).arg("--collector.gpu").envs(nvml.env()));
    let says = |text: &str, needs_attention: bool| {
        eventually(text, || {
            let page = exporter.get("/").text().to_owned();
            (page.contains(text) && page.contains("Needs attention") == needs_attention)
                .then_some(())
        })
    };
    says("driver is failing: NVIDIA driver is not loaded", true);
    nvml.set("driver 580\ngpu GPU-a total=1000 used=990\ngpu GPU-b total=1000 handle=15");
    says("1 of its 2 GPUs never answered", true);
    says(
        "has only 10 B free. Programs that Highwater doesn't measure hold 990 B",
        true,
    );
    std::fs::write(dir.path().join(".pause-nvml"), "").unwrap();
    says("NVML is paused", true);
    nvml.set("driver 580\ngpu GPU-a total=1000 used=990 model=GH200\ngpu GPU-b total=1000");
    std::fs::remove_file(dir.path().join(".pause-nvml")).unwrap();
    says("file cache counts as unattributed", false);
}
