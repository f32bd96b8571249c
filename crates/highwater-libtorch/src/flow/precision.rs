//! Works out how large each float32 block would be under bf16 autocast, and with bf16 weights.
//!
//! Autocast runs products in bf16, on casts of their inputs, and a few operations in float32. All
//! others give bf16 only if all their inputs are. Sizes are counted in halves of the block's own.

use super::operand::{BlockKey, Operand};
use super::rules::Call;
use crate::ffi::Device;
use foldhash::HashMap;

const PRODUCTS: &[&str] = &[
    "linear",
    "matmul",
    "mm",
    "addmm",
    "bmm",
    "baddbmm",
    "einsum",
    "conv1d",
    "conv2d",
    "conv3d",
    "convolution",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "lstm",
    "gru",
    "scaled_dot_product_attention",
];
/// These run in float32 on a GPU, as all losses do everywhere.
const WIDE: &[&str] = &[
    "pow",
    "exp",
    "log",
    "rsqrt",
    "reciprocal",
    "softplus",
    "softmax",
    "log_softmax",
    "sum",
    "cumsum",
    "norm",
    "layer_norm",
    "group_norm",
    "rms_norm",
];
/// The backward pass needs the output of these, and the input of the others.
const KEEP_OUTPUT: &[&str] = &[
    "softmax",
    "relu",
    "clamp_min",
    "tanh",
    "sigmoid",
    "exp",
    "loss",
];
const MATH_ATTENTION: &str = "_scaled_dot_product_attention_math";

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Product,
    Wide,
    Other,
}

#[derive(Clone, Copy)]
struct Lowered {
    /// Its halves under autocast, without its casts.
    autocast: u8,
    /// Its halves with bf16 weights.
    bf16: u8,
    /// How many products would cast it to bf16.
    casts: u8,
    /// Whether something else than those products holds it.
    is_held: bool,
    is_activation: bool,
    is_weight: bool,
}

impl Lowered {
    /// A weight or an input.
    const OLDER: Self = Self {
        autocast: 2,
        bf16: 1,
        casts: 0,
        is_held: true,
        is_activation: false,
        is_weight: false,
    };

    fn halves(&self) -> [u8; 2] {
        let own = if self.is_held || self.casts == 0 {
            self.autocast
        } else {
            0
        };
        [own.saturating_add(self.casts), self.bf16]
    }
}

/// The float32 blocks of a followed stretch.
#[derive(Default)]
pub(super) struct Precision {
    blocks: HashMap<BlockKey, Lowered>,
    /// The block that `to` was last called on. That does nothing now, but would widen a bf16 one.
    converted: Option<BlockKey>,
    /// The halves of what the running outermost operation makes.
    running: Option<[u8; 2]>,
}

fn is_float32(operand: &&Operand) -> bool {
    operand.dtype == "f32" && !operand.shape.is_empty()
}

fn class(call: &Call, device: Device) -> Class {
    let name = call.name.as_str();
    match name.ends_with("_loss") || WIDE.contains(&name) && device != Device::HOST {
        true => Class::Wide,
        false if PRODUCTS.contains(&name) => Class::Product,
        false => Class::Other,
    }
}

impl Precision {
    /// Takes in an operation that no other has called. `tell` gets each input whose halves change.
    pub fn begin(
        &mut self,
        call: &Call,
        is_backward: bool,
        mut tell: impl FnMut(BlockKey, [u8; 2]),
    ) {
        let inputs = || call.inputs.iter().filter(|it| is_float32(&&it.operand));
        let Some(first) = inputs().next().map(|it| it.operand.block) else {
            self.running = None;
            return;
        };
        let is_widening =
            call.name.ends_with("_loss") || call.name.ends_with("softmax") || call.name == "pow";
        let is_widened = is_widening && self.converted == Some(first);
        if call.name == "to" {
            self.converted = Some(first);
        }
        let class = class(call, first.0);
        let (mut widest, mut activations) = ([1, 1], None::<[u8; 2]>);
        for input in inputs() {
            let is_weight = input.growth.power() == Some(0);
            let known = self.blocks.entry(input.operand.block);
            let known = known.or_insert(Lowered {
                is_weight,
                ..Lowered::OLDER
            });
            let before = known.halves();
            match class {
                _ if is_backward => {}
                // Autocast caches the cast of a weight.
                Class::Product if known.is_weight => known.casts = 1,
                Class::Product => known.casts = known.casts.saturating_add(known.autocast / 2),
                _ if KEEP_OUTPUT.iter().any(|it| call.name.ends_with(it)) => {}
                Class::Wide => (known.autocast, known.is_held) = (2, true),
                Class::Other => {}
            }
            if is_widened && call.name == "pow" {
                known.bf16 = 2;
            }
            if known.halves() != before {
                tell(input.operand.block, known.halves());
            }
            // A norm follows its data, and not its weights.
            if !is_weight || !call.name.contains("norm") {
                widest[0] = widest[0].max(known.autocast);
            }
            if known.is_activation {
                let own = [known.autocast, known.bf16];
                activations = Some(activations.map_or(own, |it| it.max(own)));
            }
        }
        let bf16 = 1 + u8::from(is_widened);
        self.running = Some(match class {
            Class::Product => [1, 1],
            // A gradient is as wide as the activations that it is worked out from.
            _ if is_backward => activations.unwrap_or([1, 1]),
            Class::Wide => [2, bf16],
            Class::Other => [widest[0], bf16],
        });
    }

    /// Takes in a block that the `open` operations have made, and returns its halves.
    pub fn make<'a>(
        &mut self,
        output: &Operand,
        mut open: impl Iterator<Item = &'a Call> + Clone,
        is_backward: bool,
    ) -> Option<[u8; 2]> {
        let [autocast, bf16] = self.running.filter(|_| is_float32(&output))?;
        let mut made = Lowered {
            autocast,
            bf16,
            is_held: (open.clone().next())
                .is_some_and(|call| KEEP_OUTPUT.iter().any(|it| call.name.ends_with(it))),
            is_activation: !is_backward,
            ..Lowered::OLDER
        };
        if let Some(attention) = open.clone().find(|call| call.name == MATH_ATTENTION) {
            // This computes in float32 anyway. But a GPU has a bf16 kernel that keeps no scores, and
            // only a mask is likely to rule it out.
            let has_kernel = output.block.0 != Device::HOST && attention.inputs.len() == 3;
            let is_scores =
                open.any(|it| it.name.contains("softmax") || it.name.contains("dropout"));
            let halves = if has_kernel { u8::from(!is_scores) } else { 2 };
            (made.autocast, made.bf16) = (halves, halves);
        }
        self.blocks.insert(output.block, made);
        Some(made.halves())
    }

    pub fn free(&mut self, block: BlockKey) {
        self.blocks.remove(&block);
        self.converted.take_if(|it| *it == block);
    }
}
