//! What an adapter has told about which weights get gradients.

use highwater_status::{DeviceId, measurements};
use std::collections::BTreeMap;

/// How many weights are followed.
const MAX_WEIGHTS: usize = 16_384;
const EXAMPLES: usize = 3;
const MAX_TEXT_BYTES: usize = 200;

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

#[derive(Debug)]
struct Weight {
    device: DeviceId,
    bytes: u64,
    has_had_gradient: bool,
}

/// The weights that optimizers hold, by name.
#[derive(Debug, Default)]
pub(crate) struct Weights(BTreeMap<String, Weight>);

impl Weights {
    pub fn note(&mut self, device: DeviceId, name: &str, bytes: u64, has_gradient: bool) {
        let name = cut(name);
        if let Some(weight) = self.0.get_mut(name) {
            weight.has_had_gradient |= has_gradient;
            (weight.device, weight.bytes) = (device, bytes);
        } else if self.0.len() < MAX_WEIGHTS {
            let weight = Weight {
                device,
                bytes,
                has_had_gradient: has_gradient,
            };
            self.0.insert(name.to_owned(), weight);
        }
    }

    pub fn on(&self, device: DeviceId) -> measurements::Weights {
        let mut summary = measurements::Weights::default();
        for (name, weight) in self.0.iter().filter(|(_, weight)| weight.device == device) {
            summary.count += 1;
            if !weight.has_had_gradient {
                summary.without_gradient += 1;
                summary.bytes_without_gradient += weight.bytes;
                if summary.examples.len() < EXAMPLES {
                    summary.examples.push(name.clone());
                }
            }
        }
        summary
    }
}
