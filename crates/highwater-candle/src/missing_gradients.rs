//! Which of an optimizer's variables have never had a gradient.

use crate::device::{bytes_of, device_id};
use crate::shapes::describe;
use crate::unreached::{self, WatchedOptimizer};
use crate::{counter, weight_names};
use candle_core::backprop::GradStore;
use candle_core::{TensorId, Var};
use highwater::DeviceId;
use highwater::adapter::{note_gradient, uncounted};

/// Words in the names of weights that are copied from others, and so are meant to get no gradient.
const COPIES: [&str; 3] = ["target", "teacher", "ema"];

struct Variable {
    id: TensorId,
    device: DeviceId,
    bytes: u64,
    /// The variable's shape stands in until the first update, by when `track` has told its name.
    name: String,
}

/// The variables that have had no gradient yet. Once all have had one, an update costs nothing.
pub(crate) struct MissingGradients {
    variables: Vec<Variable>,
    has_updated: bool,
    watched: Option<WatchedOptimizer>,
}

impl MissingGradients {
    pub(crate) fn new(variables: &[Var]) -> Self {
        let variable = |variable: &Var| {
            Some(Variable {
                id: variable.id(),
                device: device_id(variable.device()).filter(|_| variable.dtype().is_float())?,
                bytes: bytes_of(variable),
                name: format!(
                    "{} (tensor {})",
                    describe(variable),
                    counter::number(variable.id())
                ),
            })
        };
        Self {
            variables: uncounted(|| variables.iter().filter_map(variable).collect()),
            has_updated: false,
            watched: None,
        }
    }

    /// Notes that [`update`](Self::update) will be called.
    pub(crate) fn expect_updates(&mut self) {
        self.watched.get_or_insert_with(WatchedOptimizer::new);
    }

    /// Looks at the gradients that the optimizer is about to use.
    pub(crate) fn update(&mut self, gradients: &GradStore) {
        if self.variables.is_empty() || !highwater::is_active() {
            return;
        }
        let is_first = !std::mem::replace(&mut self.has_updated, true);
        if is_first {
            self.expect_updates();
            self.find_names();
        }
        self.variables.retain(|variable| {
            let has_gradient = gradients.get_id(variable.id).is_some();
            if is_first || has_gradient {
                note_gradient(
                    variable.device,
                    &variable.name,
                    variable.bytes,
                    has_gradient,
                );
            }
            !has_gradient
        });
        if !self.variables.is_empty() {
            unreached::note_missing_gradient();
        }
    }

    fn find_names(&mut self) {
        let names = weight_names::all();
        self.variables.retain_mut(|variable| {
            let Some(name) = names.get(&counter::number(variable.id)) else {
                return true;
            };
            variable.name = uncounted(|| name.to_string());
            let mut words = name.split(['.', '_', '-']);
            let is_copy =
                words.any(|word| COPIES.iter().any(|copy| word.eq_ignore_ascii_case(copy)));
            !is_copy && !weight_names::is_buffer(name)
        });
    }
}
