//! The jobs that a monitor has watched.

use crate::format::Format;
use crate::macros::records;
use crate::{DeviceId, Location, ReadError, draft};
use std::path::Path;
use std::{fmt, fs, io};

const FORMAT: Format = Format {
    name: "highwater-series",
    version: 1,
};

records! {
    /// The jobs that one monitor has finished on one device.
    ///
    /// ```
    /// use highwater_status::Series;
    ///
    /// let series = Series::from_json(br#"{
    ///     "format": "highwater-series", "version": 1, "device": "cuda:0",
    ///     "jobs": [{"peak": 700, "total": 1000, "least_free": 100}]
    /// }"#)?;
    /// assert_eq!(series.jobs[0].system_peak(), Some(900));
    /// # Ok::<(), highwater_status::ReadError>(())
    /// ```
    pub struct Series {
        /// The name of the run.
        pub run: String,
        /// The trainer's rank.
        pub rank: u32,
        /// The device that was watched.
        pub device: DeviceId,
        /// A GPU's UUID, as NVML spells it.
        pub uuid: Option<String>,
        /// The name of the probe that read the allocator.
        pub probe: Option<String>,
        /// The jobs, oldest first.
        pub jobs: Vec<Job>,
        /// How many still older jobs are no longer kept.
        pub jobs_omitted: u64,
    }

    /// One device's memory from a monitor's start to its finish. Sizes are bytes, and what is
    /// unknown is `None`. It displays as a table in MiB, rounded up.
    pub struct Job {
        /// When it began, in seconds since the Unix epoch.
        pub started_at: f64,
        /// How long it has lasted.
        pub seconds: f64,
        /// Whether the allocator's probe samples, and so can miss a peak.
        pub sampled: bool,
        /// What was allocated when it began.
        pub start: Option<u64>,
        /// What was allocated at the latest reading.
        pub end: Option<u64>,
        /// The most that was allocated.
        pub peak: Option<u64>,
        /// The model data in `peak`.
        pub peak_model: Option<u64>,
        /// What was running at `peak`.
        pub peak_at: Option<Location>,
        /// What the allocator held, live or cached, at the latest reading.
        pub reserved: Option<u64>,
        /// The most that the allocator held.
        pub reserved_peak: Option<u64>,
        /// The device's memory, less the driver's reserve.
        pub total: Option<u64>,
        /// The least that any sample found free, whoever held the rest.
        pub least_free: Option<u64>,
        /// What was running at that sample, if a step, phase or scope was open.
        pub least_free_at: Option<Location>,
        /// How often free memory was sampled.
        pub samples: u64,
    }
}

impl Series {
    /// Reads the content of a series file.
    pub fn from_json(json: &[u8]) -> Result<Self, ReadError> {
        FORMAT.parse(json)
    }

    /// The content of a series file.
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec_pretty(&FORMAT.tag(self)).expect("a series has only text for keys")
    }

    /// Reads a series file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ReadError> {
        Self::from_json(&fs::read(path)?)
    }

    /// Writes a series file. If that fails, an earlier file at `path` stays as it was.
    pub fn save(&self, path: impl AsRef<Path>) -> io::Result<()> {
        draft::save(path.as_ref(), &self.to_json())
    }
}

impl Job {
    /// The most that all processes used on the device: total minus least free.
    pub fn system_peak(&self) -> Option<u64> {
        Some(self.total?.saturating_sub(self.least_free?))
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = [
            ("total", self.total, &None),
            ("least free", self.least_free, &None),
            ("system peak", self.system_peak(), &self.least_free_at),
            ("allocated at start", self.start, &None),
            ("allocated", self.end, &None),
            ("allocated peak", self.peak, &self.peak_at),
            ("  of it model data", self.peak_model, &None),
            ("reserved", self.reserved, &None),
            ("reserved peak", self.reserved_peak, &None),
        ];
        write!(f, "{:.3} s, {} samples", self.seconds, self.samples)?;
        if self.sampled {
            f.write_str("; the allocated figures are sampled too")?;
        }
        for (name, bytes, location) in rows {
            match bytes {
                Some(bytes) => write!(f, "\n{name:<18} {:>8} MiB", bytes.div_ceil(1 << 20))?,
                None => write!(f, "\n{name:<18} {:>12}", "unknown")?,
            }
            if let Some(at) = location.as_ref().filter(|&at| *at != Location::default()) {
                let place = format!("{} {}", at.phase, at.scope.escape_debug());
                write!(f, "  in {}", place.trim_end())?;
            }
        }
        Ok(())
    }
}
