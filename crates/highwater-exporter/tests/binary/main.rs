//! Tests of the real binary. They share one executable, which links once.

#[path = "../harness/mod.rs"]
mod harness;
#[path = "../nvml/mod.rs"]
mod nvml;
mod pki;

mod breakdown_sums_to_capacity;
mod directory_faults_cost_one_trainer;
mod exits_are_kept_briefly;
mod flags_and_routes_are_as_documented;
mod http_faults_leave_scrapes_alone;
mod live_page_updates;
mod nvml_faults_cost_one_gpu;
mod sandboxed_trainers_are_not_killed;
mod scrape_matches_golden_file;
mod scrapes_are_never_stale;
mod series_never_repeat;
mod web_config_never_falls_open;
