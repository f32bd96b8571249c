//! Prometheus's text format, written one family at a time.
//!
//! The client libraries build an object for each series and label, which takes several times as
//! long as all the rest of a scrape. This writer appends text and allocates nothing for a series.

mod gzip;
mod sink;

pub use gzip::{Gzip, PieceCache};
pub use sink::Sink;

use crate::label;
use crate::metrics::{Metric, Subject};
use highwater_status::{DeviceStatus, Status};
use std::fmt::Write;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

/// Text goes to the sink in batches, so that a gzipped scrape never holds all of it.
const BATCH_BYTES: usize = 64 << 10;

/// A scrape that is being written. Each metric may be written once.
pub struct Exposition<'a> {
    sink: &'a mut dyn Sink,
    /// The text that the sink hasn't been given yet.
    text: String,
}

/// The series of one metric.
pub struct Family<'a, 'b> {
    exposition: &'a mut Exposition<'b>,
    metric: &'a Metric,
    /// How the next series begins: the metric's name, and the labels of its subject.
    prefix: String,
    has_header: bool,
}

/// What a series can hold. An unknown value has no series.
pub trait Value {
    fn known(self) -> Option<f64>;
}

macro_rules! values {
    ($($type:ty),*) => {$(
        impl Value for $type {
            fn known(self) -> Option<f64> {
                Some(self as f64)
            }
        }
    )*};
}
values!(i32, u32, u64, i64, f64);

impl Value for bool {
    fn known(self) -> Option<f64> {
        Some(f64::from(self))
    }
}

impl<T: Value> Value for Option<T> {
    fn known(self) -> Option<f64> {
        self?.known()
    }
}

/// A hash for [`Family::add_unless_unchanged`]. Its key is random, so that no status file can be
/// made to collide with another trainer's.
pub fn fingerprint(inputs: impl Hash) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    HASHER.hash_one(inputs)
}

impl<'b> Exposition<'b> {
    pub fn new(sink: &'b mut dyn Sink) -> Self {
        Self {
            sink,
            text: String::new(),
        }
    }

    pub fn finish(mut self) {
        self.flush();
    }

    fn flush(&mut self) {
        if !self.text.is_empty() {
            self.sink.write(&self.text);
            self.text.clear();
        }
    }

    /// Writes the series that `fill` adds.
    pub fn family(&mut self, metric: &Metric, fill: impl FnOnce(&mut Family)) {
        fill(&mut Family {
            exposition: self,
            metric,
            prefix: format!("{}{{", metric.name),
            has_header: false,
        });
    }

    /// Writes the series that `fill` adds for each trainer.
    pub fn trainers(
        &mut self,
        metric: &Metric,
        all: &[&Status],
        fill: impl Fn(&mut Family, &Status),
    ) {
        debug_assert_eq!(metric.subject, Subject::Trainer);
        self.family(metric, |family| {
            for status in all {
                family.about([&status.run, &status.rank.to_string(), &status.trainer]);
                fill(family, status);
            }
        });
    }

    /// Writes the series that `fill` adds for each device of each trainer.
    pub fn devices(
        &mut self,
        metric: &Metric,
        all: &[&Status],
        fill: impl Fn(&mut Family, &DeviceStatus),
    ) {
        self.family(metric, |family| {
            for status in all {
                for device in &status.devices {
                    family.about_device(status, device);
                    fill(family, device);
                }
            }
        });
    }
}

impl Family<'_, '_> {
    /// Sets the values of the subject's labels, for the series that follow.
    pub fn about<const N: usize>(&mut self, values: [impl AsRef<str>; N]) {
        let names = self.metric.subject.labels();
        debug_assert_eq!(names.len(), N);
        if self.exposition.text.len() >= BATCH_BYTES {
            self.exposition.flush();
        }
        self.prefix.truncate(self.metric.name.len() + 1);
        for (name, value) in names.iter().zip(values) {
            label::write(&mut self.prefix, name, value.as_ref());
        }
    }

    /// Makes one device of one trainer the subject of the series that follow.
    pub fn about_device(&mut self, status: &Status, device: &DeviceStatus) {
        self.about([
            status.run.as_str(),
            &status.rank.to_string(),
            &status.trainer,
            &device.device.to_string(),
            device.uuid.as_deref().unwrap_or_default(),
        ]);
    }

    /// Adds a series, given the values of the metric's own labels.
    pub fn add(&mut self, labels: &[&str], value: impl Value) {
        debug_assert_eq!(labels.len(), self.metric.labels.len());
        let Some(value) = value.known() else { return };
        self.write_header();
        let text = &mut self.exposition.text;
        text.push_str(&self.prefix);
        for (name, value) in self.metric.labels.iter().zip(labels) {
            label::write(text, name, value);
        }
        // This takes off the last label's comma, or the brace if there is no label.
        let has_labels = text.pop() == Some(',');
        text.push_str(if has_labels { "} " } else { " " });
        if value as i64 as f64 == value && value.abs() < 1e15 {
            text.push_str(itoa::Buffer::new().format(value as i64));
        } else {
            let _ = write!(text, "{value}");
        }
        text.push('\n');
    }

    /// Adds the series that `fill` adds, which must be at least one. If the previous scrape had the
    /// same subject and the same [`fingerprint`] of `fill`'s inputs, its result may be used instead.
    pub fn add_unless_unchanged(&mut self, inputs: u64, fill: impl FnOnce(&mut Self)) {
        self.write_header();
        self.exposition.flush();
        let key = fingerprint((&self.prefix, inputs));
        if !self.exposition.sink.repeat(key) {
            fill(self);
            let Exposition { sink, text } = self.exposition;
            sink.write_with_key(key, text);
            text.clear();
        }
    }

    fn write_header(&mut self) {
        if !std::mem::replace(&mut self.has_header, true) {
            let Metric { name, help, .. } = self.metric;
            let kind = self.metric.kind();
            let text = &mut self.exposition.text;
            let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        }
    }
}
