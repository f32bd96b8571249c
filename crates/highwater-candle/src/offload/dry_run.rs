//! A forward and a backward pass with only the running scope's weights on the device.

mod answer;
mod fit;
mod measured;
mod periods;
mod plain_graph;
mod search;
mod session;
mod settings;
mod zeros;

pub use fit::Fit;

use crate::device::device_id;
use crate::driver::Installed;
use crate::offload::registry::Rules;
use crate::tracking::track;
use candle_core::{DType, Device, Error, Result, Tensor};
use candle_nn::{VarBuilder, VarMap};
use highwater::{Profile, Tracker};
use periods::Periods;
use session::Session;
use settings::{Optimizer, Settings, Training};
use std::sync::Arc;

/// Measures a model's non-model memory without room for its weights, and tells which batch fits.
///
/// It builds a model of its own, with weights of zeros that exist only while their
/// [`scope`](crate::scope) runs, as under [`Offload`](crate::Offload). No model of yours is touched.
/// It assumes that every step runs the same operations.
///
/// On the CPU it needs Highwater's counting allocator.
///
/// ```
/// use candle_core::{DType, Device, Module, Tensor};
/// use highwater_candle::highwater::probe::CountingAllocator;
/// use highwater_candle::{DryRun, Scoped};
///
/// #[global_allocator]
/// static ALLOCATOR: CountingAllocator = CountingAllocator::new();
///
/// # fn main() -> candle_core::Result<()> {
/// let device = Device::Cpu;
/// let fit = DryRun::new(&device).dtype(DType::F32).capacity(4 << 30).fit(
///     |vb| Ok(Scoped::new("wide", candle_nn::linear(64, 256, vb.pp("wide"))?)),
///     |batch| Ok(vec![Tensor::zeros((batch, 128, 64), DType::F32, &device)?]),
///     |model, batch| model.forward(&batch[0])?.sqr()?.mean_all(),
/// )?;
/// assert!(fit.fits(8) && !fit.fits(100_000));
/// println!("{fit}");
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct DryRun {
    settings: Settings,
}

impl DryRun {
    /// A dry run on `device`, for a model in `F16` that trains with AdamW.
    pub fn new(device: &Device) -> Self {
        let settings = Settings {
            device: device.clone(),
            dtype: DType::F16,
            rules: Rules::default(),
            capacity: None,
            training: Training::default(),
        };
        Self { settings }
    }

    /// The dtype of the `VarBuilder`, to which floating inputs are cast too.
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.settings.dtype = dtype;
        self
    }

    /// Declares a scope's other weights, as [`Offload::uses`](crate::Offload::uses) does.
    pub fn uses(mut self, scope: &str, weights: &str) -> Self {
        self.settings
            .rules
            .uses
            .push((scope.to_owned(), weights.to_owned()));
        self
    }

    /// Chooses the weights that aren't trained, as [`Offload::frozen`](crate::Offload::frozen) does.
    pub fn frozen(mut self, choose: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.settings.rules.frozen = Some(Arc::new(choose));
        self
    }

    /// Chooses the weights that always have values, as
    /// [`Offload::resident`](crate::Offload::resident) does.
    pub fn resident(mut self, choose: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.settings.rules.resident = Some(Arc::new(choose));
        self
    }

    /// The bytes that [`fit`](Self::fit) has to fill, as of another card. By default, what this
    /// process can allocate on the device.
    pub fn capacity(mut self, bytes: u64) -> Self {
        self.settings.capacity = Some(bytes);
        self
    }

    /// Predicts plain training with candle's `SGD`, in place of `AdamW`.
    pub fn sgd(mut self) -> Self {
        self.settings.training.optimizer = Optimizer::Sgd;
        self
    }

    /// Predicts steps that sum several passes with
    /// [`Gradients::accumulate`](crate::Gradients::accumulate). A batch size is then that of one
    /// pass. The number of passes makes no difference to the peak.
    pub fn accumulates(mut self) -> Self {
        self.settings.training.accumulates = true;
        self
    }

    /// Predicts a loop that calls [`backward_and_free`](crate::backward_and_free).
    pub fn frees_graph(mut self) -> Self {
        self.settings.training.frees_graph = true;
        self
    }

    /// Predicts a model whose [frozen](Self::frozen) weights come from [`freeze`](crate::freeze).
    pub fn frees_frozen_gradients(mut self) -> Self {
        self.settings.training.frees_frozen_gradients = true;
        self
    }

    /// The memory of each period of one forward and backward pass over `batch`.
    /// [`Offload::profile`](crate::Offload::profile) starts from it.
    ///
    /// # Errors
    ///
    /// It returns the closures' errors, such as running out of memory, and fails if the device
    /// can't be measured.
    pub fn profile<M>(
        &self,
        constructor: impl FnOnce(VarBuilder<'static>) -> Result<M>,
        batch: &[Tensor],
        loss: impl FnMut(&M, &[Tensor]) -> Result<Tensor>,
    ) -> Result<Profile> {
        self.tracked(|| Session::new(&self.settings, constructor, loss)?.profile(batch))
    }

    /// Runs at a few small batch sizes, and predicts the rest. `batch` makes a batch of a size.
    ///
    /// The size may also be a length that memory grows with as a square, such as a sequence's. A
    /// second pass at each size keeps the gradients as candle does. If the device has no room for all
    /// of them, several passes each keep a share.
    ///
    /// # Errors
    ///
    /// It fails as [`profile`](Self::profile) does, and also if memory doesn't grow with the size,
    /// or grows faster than its square.
    pub fn fit<M>(
        &self,
        constructor: impl FnOnce(VarBuilder<'static>) -> Result<M>,
        mut batch: impl FnMut(usize) -> Result<Vec<Tensor>>,
        loss: impl FnMut(&M, &[Tensor]) -> Result<Tensor>,
    ) -> Result<Fit> {
        self.tracked(|| {
            let mut session = Session::new(&self.settings, constructor, loss)?;
            search::search(session.model_size(), &self.settings, |size| {
                session.measure(|| batch(size))
            })
        })
    }

    /// The profile of a real step of a plain model, in the same periods as a dry run's and then
    /// the optimizer's. It [tracks](crate::track) the weights.
    ///
    /// # Errors
    ///
    /// It returns the errors of `step`, and fails if the device can't be measured.
    pub fn compare(&self, varmap: &VarMap, step: impl FnOnce() -> Result<()>) -> Result<Profile> {
        self.tracked(|| {
            track(varmap);
            let variables = varmap.data().lock();
            let names = variables.map_err(Error::msg)?.keys().cloned().collect();
            let periods = Installed::new(Periods::new(
                names,
                &self.settings.rules,
                self.settings.collector()?,
            )?);
            step()?;
            periods.driver.borrow_mut().finish()
        })
    }

    /// Measures with the current tracker, or else with a private one.
    fn tracked<T>(&self, f: impl FnOnce() -> Result<T>) -> Result<T> {
        let device = device_id(&self.settings.device).unwrap_or_default();
        let own = || Tracker::builder().device(device).publish(false).build();
        let tracker = (!highwater::is_active()).then(own);
        let _attached = tracker.as_ref().map(Tracker::attach);
        let outcome = f();
        // Until then the pool keeps all that a pass has taken, and the driver may have no room left
        // for a kernel or a stream.
        let released = self.settings.device.synchronize();
        outcome.and_then(|value| released.map(|()| value))
    }
}
