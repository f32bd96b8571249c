//! The exporter reuses what it has parsed and compressed. No change may be lost to that.

use crate::harness::http;
use crate::harness::process::Running;
use crate::harness::trainers::{live, with_rows};
use highwater_status::{DeviceId, Moment, Phase, ScopeRow, Status, build};
use std::io::Read;
use tempfile::TempDir;

/// The scopes' series, which are the ones that are reused.
fn scope_series(text: &str) -> Vec<String> {
    let lines = text.lines().filter(|line| line.contains("highwater_scope"));
    lines.map(String::from).collect()
}

fn gzipped(exporter: &Running) -> Vec<String> {
    let response = http::get(exporter.address, "/metrics", "Accept-Encoding: gzip\r\n");
    let mut text = String::new();
    let mut decoder = flate2::read::GzDecoder::new(&*response.body);
    decoder.read_to_string(&mut text).unwrap();
    scope_series(&text)
}

fn row(status: &mut Status) -> &mut ScopeRow {
    &mut status.devices[0].scopes[1]
}

#[test]
fn every_change_of_a_row_or_its_labels_reaches_a_gzipped_scrape() {
    let dir = TempDir::new().unwrap();
    let mut status = with_rows("a", 3);
    let (folder, _twin) = (live(&dir, &status), live(&dir, &with_rows("b", 3)));
    let exporter = Running::on(&dir);
    let changes: &[fn(&mut Status)] = &[
        |s| row(s).scope.push('x'),
        |s| row(s).phase = Phase::Eval,
        |s| row(s).depth += 1,
        |s| row(s).peak += 1,
        |s| row(s).growth += 1,
        |s| row(s).retained += 1,
        |s| row(s).own_growth = Some(1),
        |s| row(s).own_growth = Some(2),
        |s| row(s).own_retained = Some(1),
        |s| row(s).own_retained = Some(2),
        |s| s.devices[0].device = DeviceId::Cuda(1),
        |s| s.devices[0].uuid = None,
        |s| s.rank += 1,
        |s| s.run.push('x'),
    ];
    let mut before = gzipped(&exporter);
    for change in changes {
        change(&mut status);
        folder.write(&status).unwrap();
        let after = gzipped(&exporter);
        assert_ne!(after, before);
        assert_eq!(after, scope_series(&exporter.scrape().text));
        assert_eq!(after, gzipped(&exporter));
        before = after;
    }
}

#[test]
fn the_page_has_the_rows_that_a_scrape_before_it_did_not_keep() {
    let dir = TempDir::new().unwrap();
    let mut status = with_rows("a", 3);
    let scopes = vec![build!(ScopeRow {
        scope: "only.at.the.peak".into(),
        growth: 1 << 30
    })];
    let worst = build!(Moment {
        allocated: 9 << 30,
        step: Some(3),
        scopes
    });
    status.devices[0].worst = Some(worst);
    let _trainer = live(&dir, &status);
    let exporter = Running::on(&dir);
    exporter.scrape();
    assert!(exporter.get("/").text().contains("only.at.the.peak"));
}
