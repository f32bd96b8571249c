//! A walk over a module's weights, with their places in its tree.

use burn::module::{Module, ModuleVisitor, Param};
use burn::tensor::Tensor;

/// The fields that lead to a weight.
#[derive(Default)]
pub(crate) struct Place {
    path: String,
    /// For each field, the length of the path before it, and the kind of its container.
    fields: Vec<(usize, Container)>,
}

#[derive(PartialEq, Eq)]
enum Container {
    Module,
    /// burn's own `Linear`.
    Linear,
    List,
    /// A weight, whose adapter has weights of its own.
    Weight,
}

impl Place {
    /// `blocks.3.fc.weight`, as burn spells it.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The module that holds the weight: `blocks.3.fc`. A weight of the root is its own layer.
    pub fn layer(&self) -> &str {
        let outside_adapter = (self.fields.iter()).take_while(|it| it.1 != Container::Weight);
        let fields = outside_adapter
            .enumerate()
            .filter(|(_, it)| matches!(it.1, Container::Module | Container::Linear));
        let length = fields.last().map_or(0, |(field, _)| field).max(1);
        &self.path[..self.fields.get(length).map_or(self.path.len(), |it| it.0)]
    }

    /// Whether the weight is a field of burn's own `Linear`.
    pub fn is_in_linear(&self) -> bool {
        (self.fields.last()).is_some_and(|it| it.1 == Container::Linear)
    }

    fn enter(&mut self, name: &str, container: Container) {
        let dot = if self.fields.is_empty() { "" } else { "." };
        self.fields.push((self.path.len(), container));
        self.path.extend([dot, name]);
    }

    fn leave(&mut self) {
        self.path.truncate(self.fields.pop().map_or(0, |it| it.0));
    }
}

/// A closure can't be generic over a tensor's rank.
pub(crate) trait EachWeight {
    /// A weight may not have been made yet. Making it would change the order of random numbers.
    fn visit<const D: usize>(&mut self, place: &Place, weight: &Param<Tensor<D>>);
}

pub(crate) fn walk(module: &impl Module, each: &mut impl EachWeight) {
    module.visit(&mut Walk(Place::default(), each));
}

struct Walk<'a, E>(Place, &'a mut E);

impl<E: EachWeight> ModuleVisitor for Walk<'_, E> {
    fn enter_module(&mut self, name: &str, container: &str) {
        let container = match container {
            "Vec" | "Array" | "Tuple" => Container::List,
            "Reparameterization" => Container::Weight,
            "Struct:Linear" => Container::Linear,
            _ => Container::Module,
        };
        self.0.enter(name, container);
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.0.leave();
    }

    fn visit_float<const D: usize>(&mut self, weight: &Param<Tensor<D>>) {
        self.1.visit(&self.0, weight);
    }
}
