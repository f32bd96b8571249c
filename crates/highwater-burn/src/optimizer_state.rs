//! How much state an optimizer keeps for each weight.
//!
//! burn shows the state only in a record, which copies all of it to the host. So an empty copy of
//! the optimizer updates a miniature of each weight. Each dimension of a miniature is a prime of its
//! own, so the size of each tensor in the record tells which dimensions it spans.

use burn::module::{Module, ModuleMapper, ModuleVisitor, Param, ParamId};
use burn::optim::{GradientsParams, ModuleOptimizer, OptimizerRecord};
use burn::tensor::{Device, Tensor};
use std::collections::HashMap;

const PRIMES: [usize; 8] = [2, 3, 5, 7, 11, 13, 17, 19];

pub(crate) struct Rehearsal {
    optimizer: ModuleOptimizer,
    dimensions: HashMap<ParamId, Vec<usize>>,
}

impl Rehearsal {
    pub fn new(optimizer: &ModuleOptimizer) -> Self {
        Self {
            optimizer: optimizer.clone().load_record(OptimizerRecord::default()),
            dimensions: HashMap::new(),
        }
    }

    /// `path` and `id` choose among the optimizer's groups.
    pub fn update<const D: usize>(&mut self, path: String, id: ParamId, gradient: &Tensor<D>) {
        let dimensions = gradient.dims();
        let shape: [usize; D] = std::array::from_fn(|axis| match dimensions[axis] {
            1 => 1,
            _ => PRIMES.get(axis).copied().unwrap_or(1),
        });
        let ones = Tensor::<D>::ones(shape, (&Device::flex(), gradient.dtype()));
        let mut gradients = GradientsParams::new();
        gradients.register(id, ones.clone());
        let weight = Param::initialized(id, Tensor::from_inner(ones));
        self.optimizer
            .step(1e-3, Miniature { path, weight }, gradients);
        self.dimensions.insert(id, dimensions.to_vec());
    }

    /// The bytes of state for each weight that was updated, at its real size.
    pub fn finish(self) -> Option<HashMap<ParamId, u64>> {
        let record = burn_pack::Reader::from_bytes(self.optimizer.into_bytes().ok()?).ok()?;
        let mut sizes: HashMap<_, _> = self.dimensions.keys().map(|&id| (id, 0)).collect();
        for tensor in record.into_tensors().ok()? {
            let (_, dtype, shape, id, _) = tensor.into_parts().ok()?;
            let id = ParamId::from(id?);
            let elements = enlarge(shape.num_elements(), self.dimensions.get(&id)?);
            *sizes.get_mut(&id)? += elements * dtype.size() as u64;
        }
        Some(sizes)
    }
}

fn enlarge(mut elements: usize, dimensions: &[usize]) -> u64 {
    let mut real = 1;
    for (prime, &dimension) in PRIMES.into_iter().zip(dimensions).filter(|it| *it.1 != 1) {
        while elements > 0 && elements.is_multiple_of(prime) {
            (elements, real) = (elements / prime, real * dimension as u64);
        }
    }
    real * elements as u64
}

/// One weight at a given path.
#[derive(Clone, Debug)]
struct Miniature<const D: usize> {
    path: String,
    weight: Param<Tensor<D>>,
}

impl<const D: usize> Miniature<D> {
    fn with(self, change: impl FnOnce(Param<Tensor<D>>) -> Param<Tensor<D>>) -> Self {
        let weight = change(self.weight);
        Self { weight, ..self }
    }
}

impl<const D: usize> Module for Miniature<D> {
    fn map<M: ModuleMapper>(self, mapper: &mut M) -> Self {
        mapper.enter_module(&self.path, "Struct");
        let mapped = self.with(|weight| mapper.map_float(weight));
        mapper.exit_module(&mapped.path, "Struct");
        mapped
    }

    fn visit<V: ModuleVisitor>(&self, visitor: &mut V) {
        visitor.enter_module(&self.path, "Struct");
        visitor.visit_float(&self.weight);
        visitor.exit_module(&self.path, "Struct");
    }

    fn collect_devices(&self, devices: Vec<Device>) -> Vec<Device> {
        self.weight.collect_devices(devices)
    }

    fn fork(self, device: &Device) -> Self {
        self.with(|weight| weight.fork(device))
    }

    fn to_device(self, device: &Device) -> Self {
        self.with(|weight| weight.to_device(device))
    }

    fn train(self) -> Self {
        self.with(Module::train)
    }

    fn valid(&self) -> Self {
        self.clone().with(|weight| weight.valid())
    }

    fn materialize(self) -> Self {
        self.with(Module::materialize)
    }
}
