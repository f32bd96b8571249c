//! A copy of a model whose weights tell when they are used. It shares the model's tensors.

use crate::device::Memory;
use crate::ledger::Ledger;
use crate::prefix::Prefix;
use crate::primitive::Extent;
use crate::session;
use crate::timeline::Trained;
use crate::weights::{self, EachWeight, Place};
use burn::module::{Module, Param, ParamId, Reparameterization, Reparameterizer};
use burn::tensor::Tensor;
use highwater::adapter::uncounted;
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Debug)]
struct Identity {
    id: ParamId,
    layer: String,
}

/// burn calls a weight's reparameterization at each use. A weight with LoRA keeps that one, and the
/// adapter's own weights tell for it.
#[derive(Module, Debug)]
struct Tag {
    #[module(skip)]
    weight: Arc<Identity>,
}

impl Reparameterization for Tag {
    const NAME: &'static str = "highwater";

    fn apply<const D: usize>(&self, base: Tensor<D>) -> Tensor<D> {
        let weight = &*self.weight;
        session::with_detail(|session| {
            session.enter_layer(&weight.layer);
            let is_trained = session.is_step() && base.is_require_grad();
            if let Some(device) = Memory::of(&base.device()).filter(|_| is_trained) {
                session.timeline.add_use(Trained {
                    id: weight.id,
                    device: device.id(),
                    tensor: base.clone().into_dispatch(),
                });
            }
        });
        base
    }
}

pub(crate) fn tagged_copy<M: Module>(model: &M, ledger: &Arc<Ledger>, prefix: &Prefix) -> M {
    let mut tagger = Tagger {
        by_path: HashMap::new(),
        ledger,
        prefix,
    };
    weights::walk(model, &mut tagger);
    model.clone().apply_reparameterization(tagger)
}

struct Tagger<'a> {
    by_path: HashMap<String, Arc<Identity>>,
    ledger: &'a Arc<Ledger>,
    prefix: &'a Prefix,
}

impl EachWeight for Tagger<'_> {
    fn visit<const D: usize>(&mut self, place: &Place, weight: &Param<Tensor<D>>) {
        let identity = Identity {
            id: weight.id,
            layer: self.prefix.before(place.layer()),
        };
        self.by_path
            .insert(place.path().to_owned(), Arc::new(identity));
    }
}

impl Reparameterizer for Tagger<'_> {
    type Reparam = Tag;

    fn reparameterize<const D: usize>(
        &mut self,
        path: &str,
        param: Param<Tensor<D>>,
    ) -> (Param<Tensor<D>>, Option<Tag>) {
        let Some(weight) = self.by_path.get(path).cloned() else {
            return (param, None);
        };
        let param = match param.is_initialized() {
            true => param,
            false => counted_when_made(param, Arc::clone(&weight), Arc::clone(self.ledger)),
        };
        (param, Some(Tag { weight }))
    }
}

/// burn makes a weight at its first use. This stand-in makes it at the same moment, but inside its
/// own layer, and then counts it.
fn counted_when_made<const D: usize>(
    lazy: Param<Tensor<D>>,
    weight: Arc<Identity>,
    ledger: Arc<Ledger>,
) -> Param<Tensor<D>> {
    let (id, home, shape) = (lazy.id, lazy.lazy_device(), lazy.lazy_shape());
    let make = move |device: &burn::tensor::Device, may_train: bool| {
        session::with_detail(|session| session.enter_layer(&weight.layer));
        let tensor = lazy.base();
        uncounted(|| {
            let device = Memory::of(&tensor.device())?.id();
            let extent = Extent::of(&tensor.clone().into_dispatch());
            let count = move || {
                ledger
                    .open()
                    .map(|mut it| it.weights.count(device, id, extent))
            };
            session::with_detail(|session| session.at_border(move |_| _ = count()))
        });
        // The step's own code may have frozen or moved its copy of the model.
        match (
            tensor.is_require_grad() && !may_train,
            tensor.device() == *device,
        ) {
            (true, _) => tensor.set_require_grad(false).to_device(device),
            (false, true) => tensor,
            (false, false) => tensor.to_device(device),
        }
    };
    Param::uninitialized(id, make, home, true, shape)
}
