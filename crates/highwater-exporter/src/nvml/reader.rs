//! The thread that reads one GPU.

use super::peaks::Peaks;
use super::query;
use super::readings::{Caller, Health, Readings};
use super::session::Session;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use parking_lot::Mutex;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(1);
/// A call to a broken GPU can be slow and can fill the kernel's log, so it is repeated less often.
const INTERVAL_AFTER_FAILURE: Duration = Duration::from_secs(16);

/// Reads the GPU with this NVML index whenever NVML is open, until the session stops.
pub fn run(index: u32, session: &Session, readings: &Mutex<Readings>) {
    let mut peaks = Peaks::default();
    loop {
        let round = session.round();
        let is_wanted = {
            let readings = readings.lock();
            index < readings.gpu_count && readings.paused.is_none()
        };
        let read = || session.with(|nvml| read_and_log(nvml, index, &mut peaks, readings));
        let interval = match is_wanted.then(read).flatten() {
            Some(Health::Working) => INTERVAL,
            _ => INTERVAL_AFTER_FAILURE,
        };
        if !session.wait(round, interval) {
            return;
        }
    }
}

fn read_and_log(nvml: &Nvml, index: u32, peaks: &mut Peaks, readings: &Mutex<Readings>) -> Health {
    let caller = Caller::Reader(index);
    readings.lock().begin_calls(caller);
    let result = read(nvml, index, peaks, readings);
    let health = match result {
        Ok(_) => Health::Working,
        Err(_) => {
            readings.lock().mark_down(|other| other == index);
            Health::Failing
        }
    };
    let has_changed = readings.lock().end_calls(caller, health);
    match result {
        _ if !has_changed => {}
        Ok(uuid) => tracing::info!(index, uuid, "reading a GPU through NVML"),
        Err(error) => tracing::warn!(
            index,
            %error,
            "a GPU doesn't answer NVML: see what nvidia-smi and dmesg say about it"
        ),
    }
    health
}

/// Stores one reading, and returns the GPU's UUID.
fn read(
    nvml: &Nvml,
    index: u32,
    peaks: &mut Peaks,
    readings: &Mutex<Readings>,
) -> Result<String, NvmlError> {
    let card = query::Card::open(nvml, index)?;
    // From here on the GPU has a series, even if the first query of its memory never returns.
    readings.lock().introduce(index, card.identity());
    let (mut whole, mut instances) = card.read()?;
    peaks.update(
        [&mut whole].into_iter().chain(&mut instances),
        Instant::now(),
    );
    let uuid = whole.uuid.clone();
    readings.lock().store(index, whole, instances);
    Ok(uuid)
}
