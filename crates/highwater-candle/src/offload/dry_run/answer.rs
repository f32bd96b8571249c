//! A [`Fit`] in words.

use super::fit::{Fit, USABLE, USABLE_UNDER_AUTO, USABLE_WITH_EVICTION};
use super::settings::Optimizer;
use bytesize::ByteSize;
use highwater::DeviceId;
use highwater_chunk::Placement;
use std::fmt;

impl fmt::Display for Fit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (model, optimizer) = (self.model, self.training.optimizer);
        let kinds = match optimizer {
            Optimizer::AdamW => "Parameters, gradients and AdamW's state",
            Optimizer::Sgd => "Parameters and gradients",
        };
        let bytes = ByteSize(model.frozen + (2 + optimizer.state_copies()) * model.trained);
        let capacity = ByteSize(self.capacity);
        writeln!(f, "{} has room for {capacity}.", model.device)?;
        writeln!(f, "{kinds} take {bytes}.")?;

        let mut answer = |way: &str, largest: usize, peak: u64| {
            let peak = ByteSize(peak);
            match largest {
                0 => writeln!(f, "{way}: no batch fits; a batch of 1 needs {peak}."),
                _ => writeln!(
                    f,
                    "{way}: the largest batch is {largest}, at a peak of {peak}."
                ),
            }
        };
        let largest = self.largest_batch();
        answer("Plain training", largest, self.peak_bytes(largest.max(1)))?;
        if model.device != DeviceId::Cpu {
            for placement in [Placement::Host, Placement::Auto] {
                let largest = self.largest_offloaded_batch(placement);
                let peak = self.offloaded_peak_bytes(largest.max(1), placement);
                answer(&format!("Offloaded under `{placement}`"), largest, peak)?;
            }
        }
        write!(f, "This assumes:")?;
        let assumptions = self.assumptions();
        assumptions.iter().try_for_each(|a| write!(f, "\n- {a}"))
    }
}

impl Fit {
    fn assumptions(&self) -> Vec<String> {
        let (model, training) = (self.model, self.training);
        let (trained, frozen) = (ByteSize(model.trained), ByteSize(model.frozen));
        let dtype = model.dtype.as_str();
        let mut all = vec![match model.frozen {
            0 => format!("The weights are {dtype}, and all {trained} of them are trained."),
            _ => format!("The weights are {dtype}: {trained} are trained, and {frozen} frozen."),
        }];
        let mut add = |sentence: &str| all.push(sentence.to_owned());
        match (model.frozen, training.frees_frozen_gradients) {
            (0, _) => {}
            (_, true) => add("The frozen weights come from `freeze`, which frees their gradients."),
            (_, false) => add("candle keeps the frozen weights' gradients. `freeze` frees them."),
        }
        add(match (training.optimizer, model.device) {
            (Optimizer::AdamW, _) => "The optimizer is candle's AdamW.",
            (Optimizer::Sgd, DeviceId::Cpu) => "The optimizer is candle's SGD.",
            (Optimizer::Sgd, _) => "The optimizer is candle's SGD, but AdamW when offloaded.",
        });
        add(match (training.accumulates, training.frees_graph) {
            (true, _) => {
                "A step sums passes with `Gradients::accumulate`. The batch is one pass's."
            }
            (_, true) => "A step has one backward pass, with `backward_and_free`.",
            _ => "A step has one backward pass, and keeps its loss until the update is done.",
        });
        add(&match (self.measured().0, self.plain.is_quadratic()) {
            (size @ ..4, _) => format!(
                "Memory grows in a straight line with the size. That is unchecked: there was room \
                 only for runs up to a size of {size}."
            ),
            (size, false) => {
                format!("Memory grows in a straight line with the size, as it did up to {size}.")
            }
            (size, true) => {
                format!("Memory grows with the square of the size, as it did up to {size}.")
            }
        });
        let baseline = ByteSize(self.baseline);
        if self.baseline > 0 {
            add(&format!("The process's other data stays at {baseline}."));
        }
        add(&match model.device {
            DeviceId::Cpu => format!("{USABLE}% of the room can be filled."),
            _ => format!(
                "{USABLE}% of the room can be filled: {USABLE_WITH_EVICTION}% under `host`, and \
                 {USABLE_UNDER_AUTO}% under `auto`."
            ),
        });
        all
    }
}
