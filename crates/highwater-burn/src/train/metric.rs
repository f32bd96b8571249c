//! The peak in burn's own dashboard.

use super::warnings;
use burn::tensor::TensorReadError;
use burn::train::metric::{
    Metric, MetricAttributes, MetricMetadata, MetricName, Numeric, NumericAttributes, NumericEntry,
    SerializedEntry,
};
use highwater::status::StepSummary;
use highwater::status::text::size;
use highwater::{DeviceId, Tracker};

const MIB: f64 = (1 << 20) as f64;

/// A metric with the peak of the last step on the main device, in MiB. On a GPU that is the last
/// observed step, and the other steps add no point to the plot or the log.
///
/// [`launch`](crate::launch) adds it. If you don't use that, give it to `metric_train_numeric`.
#[derive(Clone, Debug, Default)]
pub struct PeakMemory {
    tracker: Option<Tracker>,
    latest: Option<StepSummary>,
    is_new: bool,
    highest_of_epoch: Option<u64>,
}

impl PeakMemory {
    /// The metric for this thread's tracker, or else for the default one.
    pub fn new() -> Self {
        Self {
            tracker: Tracker::current(),
            ..Self::default()
        }
    }

    fn text(&self) -> String {
        let mut text = self.latest.map_or("not seen yet".into(), |latest| {
            format!("{} in step {}", size(latest.peak), latest.step)
        });
        let device = self.tracker.as_ref().map(Tracker::main_device);
        if self.latest.is_some() && device.is_some_and(|device| device != DeviceId::Cpu) {
            text += ", at kernel launches";
        }
        match &warnings::held()[..] {
            [] => text,
            [only] => format!("{text} - warning: {only}"),
            all => format!("{text} - {} warnings: see experiment.log", all.len()),
        }
    }

    fn entry(&self, value: Option<NumericEntry>) -> SerializedEntry {
        let serialized = value.map_or(SerializedEntry::NOT_AVAILABLE.into(), |it| it.serialize());
        SerializedEntry::new(self.text(), serialized)
    }

    fn highest(&self) -> Option<f64> {
        let bytes = self.highest_of_epoch.or(self.latest.map(|it| it.peak))?;
        Some(bytes as f64 / MIB)
    }
}

impl Metric for PeakMemory {
    type Input = ();

    fn name(&self) -> MetricName {
        "Peak Memory".to_owned().into()
    }

    fn attributes(&self) -> MetricAttributes {
        let unit = Some("MiB".into());
        let higher_is_better = false;
        NumericAttributes {
            unit,
            higher_is_better,
        }
        .into()
    }

    fn update(&mut self, _: &(), _: &MetricMetadata) -> Result<SerializedEntry, TensorReadError> {
        self.tracker = self.tracker.take().or_else(Tracker::current);
        let latest = self.tracker.as_ref().and_then(Tracker::last_step);
        self.is_new = latest != std::mem::replace(&mut self.latest, latest);
        if self.is_new {
            self.highest_of_epoch = self.highest_of_epoch.max(latest.map(|it| it.peak));
        }
        Ok(self.entry(self.value()))
    }

    fn compute(&mut self) -> Result<SerializedEntry, TensorReadError> {
        Ok(self.entry(self.highest().map(NumericEntry::Final)))
    }

    fn clear(&mut self) {
        self.highest_of_epoch = None;
    }
}

impl Numeric for PeakMemory {
    fn value(&self) -> Option<NumericEntry> {
        let latest = self.latest.filter(|_| self.is_new)?;
        Some(NumericEntry::Value(latest.peak as f64 / MIB))
    }

    fn running_value(&self) -> Option<NumericEntry> {
        self.highest().map(NumericEntry::Value)
    }

    fn final_value(&self) -> NumericEntry {
        NumericEntry::Value(self.highest().unwrap_or(f64::NAN))
    }
}
