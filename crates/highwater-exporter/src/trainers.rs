//! Finds the trainers that an exporter serves: each one once, within limits, and safe to export.

mod detail;
mod list;
mod reader;
mod sanitize;
mod scan;
mod skip;
mod suspended;

pub use detail::Detail;
pub use list::Trainers;
pub use scan::Scanner;
pub use skip::Skip;

use highwater_runtime::embedding;
use highwater_status::Status;
use std::sync::Arc;

/// Where statuses come from.
pub enum StatusSource {
    ThisProcess,
    Directories(Box<Scanner>),
}

impl StatusSource {
    pub fn read(&mut self, detail: Detail) -> Trainers {
        match self {
            Self::Directories(scanner) => scanner.scan(detail),
            Self::ThisProcess => {
                let files = embedding::statuses();
                let statuses = files.iter().flat_map(|json| Status::from_json(json));
                Trainers::new(statuses.map(|mut status| {
                    // The mark tells other exporters to leave the trainer to this one.
                    status.embedded = false;
                    detail.trim(&mut status);
                    sanitize::sanitize(&mut status);
                    Arc::new(status)
                }))
            }
        }
    }
}
