//! The wrapper around a model.

use crate::device::Memory;
use crate::facts;
use crate::ledger::Ledger;
use crate::names::name_workspaces;
use crate::prefix::Prefix;
use crate::session;
use crate::tags::tagged_copy;
use burn::module::{Module, ModuleMapper, ModuleVisitor};
use burn::store::{ModuleRecord, RecordError};
use burn::tensor::Device;
use highwater::adapter::uncounted;
use std::cell::RefCell;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock, Weak};

#[cfg(feature = "train")]
use crate::train::run::Member;

#[cfg(not(feature = "train"))]
type Member = ();

thread_local! {
    /// The devices of the living models that this thread has tracked or used. A step has to know
    /// them before it begins.
    static IN_USE: RefCell<Vec<Weak<[Device]>>> = RefCell::default();
}

/// Makes `model` tell its layers and count as model data. Wrap the whole model, after any LoRA.
///
/// The result is a `Module` with the same records, and derefs to the model. It may be made before
/// the tracker. See the [crate's example](crate).
///
/// If another model that this thread has tracked is alive, this one's layers begin with its type's
/// name, as `Critic.head` does.
pub fn track<M: Module>(model: M) -> Tracked<M> {
    name_workspaces();
    facts::note_model(&model);
    let tracked = Tracked {
        tagged: OnceLock::new(),
        devices: model.devices().into(),
        model,
        ledger: Arc::default(),
        prefix: uncounted(Prefix::take::<M>),
        member: Member::default(),
    };
    tracked.announce();
    tracked.ledger.count(&tracked.model);
    tracked
}

/// A model that Highwater measures: see [`track`].
///
/// If the model is a `TrainStep` and an `InferenceStep`, so is this, and burn's `Learner` then
/// gives steps, phases and evaluation with no other call.
pub struct Tracked<M> {
    tagged: OnceLock<M>,
    pub(crate) model: M,
    pub(crate) devices: Arc<[Device]>,
    pub(crate) ledger: Arc<Ledger>,
    prefix: Prefix,
    /// It is dropped after the weights.
    pub(crate) member: Member,
}

/// The devices that this thread's steps measure.
pub(crate) fn devices_in_use() -> Vec<Memory> {
    let models: Vec<_> = IN_USE.with_borrow(|it| it.iter().filter_map(|it| it.upgrade()).collect());
    memories(models.iter().flat_map(|devices| devices.iter()))
}

pub(crate) fn memories<'a>(devices: impl Iterator<Item = &'a Device>) -> Vec<Memory> {
    let mut memories: Vec<_> = devices.filter_map(Memory::of).collect();
    memories.sort_by_key(|memory| memory.id());
    memories.dedup_by_key(|memory| memory.id());
    memories
}

impl<M: Module> Tracked<M> {
    /// The model itself.
    pub fn into_inner(self) -> M {
        self.model
    }

    /// Has this thread's next steps measure the model's devices.
    pub(crate) fn announce(&self) {
        let is_own = |known: &Weak<_>| std::ptr::addr_eq(known.as_ptr(), &*self.devices);
        let _ = IN_USE.try_with(|in_use| {
            let mut in_use = in_use.borrow_mut();
            if !in_use.iter().any(is_own) {
                in_use.retain(|known| known.strong_count() > 0);
                uncounted(|| in_use.push(Arc::downgrade(&self.devices)));
            }
        });
    }

    /// Changes the model. The tagged copy goes first, so that it holds on to no old weight.
    pub(crate) fn change<E>(mut self, change: impl FnOnce(M) -> Result<M, E>) -> Result<Self, E> {
        self.tagged.take();
        self.model = change(self.model)?;
        Ok(self)
    }

    pub(crate) fn with(self, change: impl FnOnce(M) -> M) -> Self {
        let Ok(changed) = self.change::<std::convert::Infallible>(|model| Ok(change(model)));
        changed
    }

    fn moved(mut self) -> Self {
        self.devices = self.model.devices().into();
        self.announce();
        self
    }

    fn beside(&self, model: M) -> Self {
        Self {
            tagged: OnceLock::new(),
            model,
            devices: Arc::clone(&self.devices),
            ledger: Arc::clone(&self.ledger),
            prefix: self.prefix.clone(),
            member: Clone::clone(&self.member),
        }
    }
}

impl<M: Module> Deref for Tracked<M> {
    type Target = M;

    fn deref(&self) -> &M {
        self.announce();
        if session::with_detail(|_| ()).is_none() {
            session::with(session::Session::go_forward);
            return &self.model;
        }
        self.tagged.get_or_init(|| {
            self.ledger.count(&self.model);
            uncounted(|| tagged_copy(&self.model, &self.ledger, &self.prefix))
        })
    }
}

impl<M: Module> Clone for Tracked<M> {
    fn clone(&self) -> Self {
        self.beside(self.model.clone())
    }
}

impl<M: Module> Module for Tracked<M> {
    fn collect_devices(&self, devices: Vec<Device>) -> Vec<Device> {
        self.model.collect_devices(devices)
    }

    fn fork(self, device: &Device) -> Self {
        #[cfg(feature = "train")]
        self.member.note_fork();
        self.with(|model| model.fork(device)).moved()
    }

    fn to_device(self, device: &Device) -> Self {
        self.with(|model| model.to_device(device)).moved()
    }

    fn train(self) -> Self {
        self.with(M::train)
    }

    fn valid(&self) -> Self {
        self.beside(self.model.valid())
    }

    fn materialize(self) -> Self {
        self.with(M::materialize)
    }

    fn visit<V: ModuleVisitor>(&self, visitor: &mut V) {
        self.model.visit(visitor);
    }

    fn map<P: ModuleMapper>(self, mapper: &mut P) -> Self {
        self.with(|model| model.map(mapper))
    }

    fn try_load_record(self, record: ModuleRecord) -> Result<Self, RecordError> {
        #[cfg(feature = "train")]
        self.member.note_load();
        self.change(|model| model.try_load_record(record))
    }
}

impl<M: fmt::Debug> fmt::Debug for Tracked<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.model.fmt(f)
    }
}

impl<M: fmt::Display> fmt::Display for Tracked<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.model.fmt(f)
    }
}
