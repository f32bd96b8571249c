//! The models and the settings whose steps are compared.

use candle_core::Device;
use candle_nn::VarMap;
use highwater_demo::{Batch, Config, Gpt, Text, weights};

/// A model with its batch.
#[derive(Clone, Copy)]
pub struct Case {
    pub name: &'static str,
    pub is_on_gpu: bool,
    pub config: Config,
    pub batch: usize,
    pub context: usize,
    /// How many steps the defaults take, beside as many with no tracker.
    pub steps: usize,
    /// How often all that is repeated with new processes. On the CPU, the layout of a process's heap
    /// decides how many page faults a step has, which moves its time by several percent.
    pub repeats: usize,
    /// The other settings take part in one round of this many, or in none.
    pub others_every: Option<usize>,
}

impl Case {
    /// The model, its weights and its batch, on the case's device.
    pub fn build(&self) -> candle_core::Result<(Gpt, VarMap, Batch)> {
        let device = match self.is_on_gpu {
            true => Device::new_cuda(0)?,
            false => Device::Cpu,
        };
        let varmap = VarMap::new();
        let model = Gpt::new(&self.config, weights::trainable(1, &varmap, &device))?;
        let batch = Text::built_in(1).batch(self.batch, self.context, &device)?;
        Ok((model, varmap, batch))
    }
}

const GPT2: Case = Case {
    name: "GPT-2 small on a GPU",
    is_on_gpu: true,
    config: Config::GPT2,
    batch: 4,
    context: 256,
    steps: 1000,
    repeats: 1,
    others_every: Some(40),
};

/// GPT-2's graph on tensors so small that the host sets the pace, and hides none of the hooks' time.
const THIN: Case = Case {
    name: "Thin GPT on a GPU",
    config: Config {
        layers: Config::GPT2.layers,
        ..Config::TINY
    },
    batch: 1,
    context: 8,
    ..GPT2
};

pub const CASES: [Case; 5] = [
    GPT2,
    Case {
        batch: 8,
        context: 512,
        steps: 8,
        others_every: None,
        ..GPT2
    },
    THIN,
    Case {
        name: "The demo on the CPU",
        is_on_gpu: false,
        config: Config::TINY,
        batch: 4,
        context: 64,
        steps: 40,
        repeats: 40,
        others_every: Some(4),
    },
    Case {
        name: "Thin GPT on the CPU",
        is_on_gpu: false,
        steps: 120,
        repeats: 20,
        others_every: Some(6),
        ..THIN
    },
];

/// The thin model's places in `CASES`.
pub const THIN_ON_GPU: usize = 2;
pub const THIN_ON_CPU: usize = 4;

/// A setting's name, and the environment variable that makes it.
pub type Setting = (&'static str, (&'static str, &'static str));

pub const NO_TRACKER: Setting = ("no tracker", ("HIGHWATER_DISABLED", "1"));
pub const DEFAULTS: Setting = ("defaults", ("HIGHWATER_STACKS", "auto"));
pub const BLOCKS_UNTRACKED: Setting = ("blocks untracked", ("HIGHWATER_BLOCKS_DISABLED", "1"));
pub const OTHERS: [Setting; 2] = [
    ("all stacks", ("HIGHWATER_STACKS", "always")),
    BLOCKS_UNTRACKED,
];
