//! What an adapter tells of a block's contents, and the process's table of the tensors in that.

use foldhash::fast::FixedState;
use hashbrown::HashMap;
use highwater_runtime::{Lock, ProcessLocal, uncounted};
use highwater_status::build;
use highwater_status::evidence::Tensor;

/// The most unlike tensors that are kept. Blocks with further ones get only their power.
const MAX_TENSORS: usize = 16_384;

#[derive(Default)]
struct Tensors {
    list: Vec<Tensor>,
    numbers: HashMap<Tensor, u32, FixedState>,
}

static TENSORS: ProcessLocal<Lock<Tensors>> = ProcessLocal::new();

/// What a block holds, and how its size depends on the batch. The default tells nothing but that
/// the block is in use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Description {
    /// The tensor's number in the process's table.
    pub(crate) tensor: Option<u32>,
    has_operation: bool,
    pub(crate) batch_power: Option<u8>,
    pub(crate) halves: Option<[u8; 2]>,
}

impl Description {
    /// A tensor that `operation` has made. `dtype` has Rust's spelling: `f32`, `bf16`, `bool`.
    pub fn tensor(
        operation: Option<&str>,
        shape: impl IntoIterator<Item = u64>,
        dtype: &str,
    ) -> Self {
        Self::of(|| {
            build!(Tensor {
                operation: operation.map(str::to_owned),
                shape: shape.into_iter().collect(),
                dtype: dtype.to_owned(),
            })
        })
    }

    /// An operation's scratch space that stops growing with the batch, as that of a sum on a GPU.
    pub fn bounded_scratch(operation: &str, bytes: u64) -> Self {
        Self::of(|| {
            build!(Tensor {
                operation: Some(operation.to_owned()),
                shape: vec![bytes],
                dtype: "u8".to_owned(),
                is_bounded_scratch: true,
            })
        })
    }

    fn of(tensor: impl FnOnce() -> Tensor) -> Self {
        uncounted(|| {
            let tensor = tensor();
            Self {
                has_operation: tensor.operation.is_some(),
                tensor: intern(tensor),
                ..Self::default()
            }
        })
    }

    /// Adds the power of the batch size with which the block grows: 0 for a weight's gradient, 1
    /// for an activation, and 2 for a score of each pair of samples. `None` means unknown.
    #[must_use]
    pub fn batch_power(self, batch_power: Option<u8>) -> Self {
        Self {
            batch_power,
            ..self
        }
    }

    /// Adds a float32 block's size under bf16 autocast and with bf16 weights, in halves of its own.
    #[must_use]
    pub fn halves(self, halves: [u8; 2]) -> Self {
        Self {
            halves: Some(halves),
            ..self
        }
    }

    /// Takes in a later description. A tensor with an operation gives way only to another such.
    pub(crate) fn update(&mut self, later: Self) {
        if later.tensor.is_some() && (later.has_operation || !self.has_operation) {
            (self.tensor, self.has_operation) = (later.tensor, later.has_operation);
        }
        self.batch_power = later.batch_power.or(self.batch_power);
        self.halves = later.halves.or(self.halves);
    }
}

fn intern(tensor: Tensor) -> Option<u32> {
    let Tensors { list, numbers } = &mut *TENSORS.lock();
    if let Some(&number) = numbers.get(&tensor) {
        return Some(number);
    }
    (list.len() < MAX_TENSORS).then(|| {
        list.push(tensor.clone());
        *numbers.entry(tensor).or_insert(list.len() as u32 - 1)
    })
}

/// The tensor with this number.
pub(crate) fn tensor(number: u32) -> Option<Tensor> {
    TENSORS.lock().list.get(number as usize).cloned()
}
