use crate::harness::process::Running;
use crate::harness::trainers::{live, status};
use highwater_status::{DeviceId, DeviceStatus, LastStep, Observed, build};
use tempfile::TempDir;

#[test]
fn the_peak_has_its_step_and_the_rest_is_current() {
    let (dir, mut trainer) = (TempDir::new().unwrap(), status("a"));
    trainer.devices = vec![build!(DeviceStatus {
        device: DeviceId::Wgpu(0),
        allocated: Some(300),
        cached: Some(600),
        capacity: Some(1000),
        lifetime_peak: Some(500),
        last_step: Some(build!(LastStep {
            step: Some(500),
            peak: 500,
            end: 200
        })),
        observed: Some(build!(Observed {
            at: "kernel launches".into(),
            step_end: Some(300)
        })),
    })];
    let _trainers = [live(&dir, &trainer), live(&dir, &status("b"))];
    let scrape = Running::on(&dir).scrape();
    let value = |name| scrape.value(name, &[("device", "wgpu:0")]);
    assert_eq!(
        scrape.labels("probe_observed_step", "at"),
        ["kernel launches"]
    );
    assert_eq!(value("probe_observed_step"), Some(500.));
    assert_eq!(value("step_end_bytes"), Some(300.));
    assert_eq!(value("margin_bytes"), Some(100.));
}
