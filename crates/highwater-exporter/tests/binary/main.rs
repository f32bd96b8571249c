//! Tests of the real binary. They share one executable, which links once.

mod gpu_node;
#[path = "../harness/mod.rs"]
mod harness;
#[path = "../nvml/mod.rs"]
mod nvml;
mod pki;

mod breakdown_sums_to_capacity;
mod directory_faults_cost_one_trainer;
mod every_listen_address_is_served;
mod exits_are_kept_briefly;
mod figures_are_right_on_every_driver;
mod flags_and_routes_are_as_documented;
mod http_faults_leave_scrapes_alone;
mod live_page_updates;
mod nvml_faults_cost_one_gpu;
mod nvml_is_released_for_maintenance;
mod observed_peaks_name_their_step;
mod openssl_certificates_work;
mod sandboxed_trainers_are_not_killed;
mod scrape_matches_golden_file;
mod scrapes_are_never_stale;
mod series_never_repeat;
mod toolkit_configs_work;
mod web_config_never_falls_open;
