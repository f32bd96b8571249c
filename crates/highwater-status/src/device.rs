//! The names of devices.

use serde::{Deserialize, Deserializer, Serialize, de};
use std::fmt;
use std::str::FromStr;

/// A place that has memory, spelt `cpu`, `cuda:0` or `wgpu:0`.
///
/// The index is the one that this process sees. Only a UUID identifies a GPU across processes.
///
/// ```
/// use highwater_status::DeviceId;
///
/// assert_eq!("CUDA:1".parse(), Ok(DeviceId::Cuda(1)));
/// assert_eq!("wgpu:2".parse(), Ok(DeviceId::Wgpu(2)));
/// assert_eq!(DeviceId::Cpu.to_string(), "cpu");
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(into = "String")]
#[non_exhaustive]
pub enum DeviceId {
    /// The host.
    #[default]
    Cpu,
    /// A CUDA device, by ordinal.
    Cuda(u32),
    /// A GPU of any maker that the process drives through wgpu, in the order of first use.
    Wgpu(u32),
}

/// Text that names no [`DeviceId`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a device: write `cpu`, `cuda`, `cuda:N` or `wgpu:N`")]
pub struct ParseDeviceError(String);

impl FromStr for DeviceId {
    type Err = ParseDeviceError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.trim().to_ascii_lowercase();
        let (kind, index) = name.split_once(':').unwrap_or((&name, "0"));
        match (kind, index.parse()) {
            _ if name == "cpu" => Ok(Self::Cpu),
            ("cuda", Ok(index)) => Ok(Self::Cuda(index)),
            ("wgpu", Ok(index)) => Ok(Self::Wgpu(index)),
            _ => Err(ParseDeviceError(text.to_owned())),
        }
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
            Self::Wgpu(index) => write!(f, "wgpu:{index}"),
        }
    }
}

impl From<DeviceId> for String {
    fn from(device: DeviceId) -> Self {
        device.to_string()
    }
}

impl TryFrom<String> for DeviceId {
    type Error = ParseDeviceError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl<'de> Deserialize<'de> for DeviceId {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let name = String::deserialize(source)?;
        // Readers know an entry from a later release by this kind of error.
        name.parse()
            .map_err(|_| de::Error::unknown_variant(&name, &["cpu", "cuda:N", "wgpu:N"]))
    }
}
