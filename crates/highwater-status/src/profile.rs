//! What one training step needs, period by period: the statistics collector's result.

use crate::format::Format;
use crate::macros::records;
use crate::{DeviceId, Phase, ReadError, draft};
use std::path::Path;
use std::{fs, io};

const FORMAT: Format = Format {
    name: "highwater-profile",
    version: 1,
};

records! {
    /// What one training step needs, period by period. Sizes are bytes, and what is unknown is
    /// `None`.
    ///
    /// ```
    /// use highwater_status::Profile;
    ///
    /// let profile = Profile::from_json(br#"{
    ///     "format": "highwater-profile", "version": 1, "device": "cuda:0", "capacity": 1000,
    ///     "periods": [{"scope": "head", "device": {"model": 100, "peak": 700, "non_model": 600}}]
    /// }"#)?;
    /// assert_eq!(profile.margin(), Some(300));
    /// # Ok::<(), highwater_status::ReadError>(())
    /// ```
    pub struct Profile {
        /// The device that computed.
        pub device: DeviceId,
        /// What the process could use on that device, if it were empty.
        pub capacity: Option<u64>,
        /// The step's periods, in order.
        pub periods: Vec<Period>,
    }

    /// The time from the start of one scope that uses parameters to the start of the next.
    pub struct Period {
        /// The path of the scope that began it.
        pub scope: String,
        /// That scope's phase.
        pub phase: Phase,
        /// When it began, in seconds after the first period.
        pub seconds: f64,
        /// The names of the tensors that were used in it, in order.
        pub tensors: Vec<String>,
        /// Memory on the device that computed.
        pub device: Option<PeriodMemory>,
        /// This process's memory on the host.
        pub host: Option<PeriodMemory>,
    }

    /// One device's memory in one period.
    #[derive(Copy, Eq)]
    pub struct PeriodMemory {
        /// Model data, once the scope's tensors were in place.
        pub model: u64,
        /// The most that was allocated.
        pub peak: u64,
        /// The most that was allocated beside the model data of the same instant.
        pub non_model: u64,
    }
}

impl Profile {
    /// The most that was allocated on the device in any period.
    pub fn peak(&self) -> Option<u64> {
        self.on_device().map(|memory| memory.peak).max()
    }

    /// The most non-model data on the device in any period.
    pub fn non_model_peak(&self) -> Option<u64> {
        self.on_device().map(|memory| memory.non_model).max()
    }

    /// The device's capacity minus the [`peak`](Self::peak).
    pub fn margin(&self) -> Option<u64> {
        Some(self.capacity?.saturating_sub(self.peak()?))
    }

    fn on_device(&self) -> impl Iterator<Item = PeriodMemory> {
        self.periods.iter().filter_map(|period| period.device)
    }

    /// Reads the content of a profile file.
    pub fn from_json(json: &[u8]) -> Result<Self, ReadError> {
        FORMAT.parse(json)
    }

    /// The content of a profile file.
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec_pretty(&FORMAT.tag(self)).expect("a profile has only text for keys")
    }

    /// Reads a profile file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ReadError> {
        Self::from_json(&fs::read(path)?)
    }

    /// Writes a profile file. If that fails, an earlier file at `path` stays as it was.
    pub fn save(&self, path: impl AsRef<Path>) -> io::Result<()> {
        draft::save(path.as_ref(), &self.to_json())
    }
}
