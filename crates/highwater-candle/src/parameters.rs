//! The collections of tensors that can be counted.

use candle_core::quantized::{QMatMul, QTensor};
use candle_core::{Tensor, Var};
use candle_nn::VarMap;
use std::collections::HashMap;
use std::sync::{Arc, PoisonError};

/// Weights that [`track`](crate::track) can count: a [`VarMap`], a [`Var`], a [`Tensor`], a quantized
/// tensor, or a map or a slice of any of these.
///
/// ```
/// use candle_core::Tensor;
///
/// struct Backbone {
///     filters: Tensor,
/// }
///
/// impl highwater_candle::Parameters for Backbone {
///     fn for_each(&self, visit: &mut dyn FnMut(&Tensor)) {
///         visit(&self.filters);
///     }
/// }
/// ```
pub trait Parameters {
    /// Calls `visit` with each weight that is an ordinary tensor.
    fn for_each(&self, visit: &mut dyn FnMut(&Tensor));

    /// Calls `visit` with each weight. Implement it if your weights have names or are quantized.
    fn for_each_parameter(&self, visit: &mut dyn FnMut(Parameter<'_>)) {
        self.for_each(&mut |tensor| visit(Parameter::Unnamed(tensor)));
    }
}

/// One weight of a collection: see [`Parameters::for_each_parameter`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Parameter<'a> {
    /// A tensor with its path in the model, such as `layers.3.attn.weight`.
    Named(&'a str, &'a Tensor),
    /// A tensor whose path isn't known.
    Unnamed(&'a Tensor),
    /// A quantized tensor.
    Quantized(&'a QTensor),
}

impl Parameters for Tensor {
    fn for_each(&self, visit: &mut dyn FnMut(&Tensor)) {
        visit(self);
    }
}

impl Parameters for Var {
    fn for_each(&self, visit: &mut dyn FnMut(&Tensor)) {
        visit(self);
    }
}

impl Parameters for VarMap {
    fn for_each(&self, visit: &mut dyn FnMut(&Tensor)) {
        let variables = self.data().lock().unwrap_or_else(PoisonError::into_inner);
        variables.for_each(visit);
    }

    fn for_each_parameter(&self, visit: &mut dyn FnMut(Parameter<'_>)) {
        let variables = self.data().lock().unwrap_or_else(PoisonError::into_inner);
        for (name, variable) in variables.iter() {
            visit(Parameter::Named(name, variable));
        }
    }
}

impl Parameters for QTensor {
    fn for_each(&self, _: &mut dyn FnMut(&Tensor)) {}

    fn for_each_parameter(&self, visit: &mut dyn FnMut(Parameter<'_>)) {
        visit(Parameter::Quantized(self));
    }
}

impl Parameters for QMatMul {
    fn for_each(&self, visit: &mut dyn FnMut(&Tensor)) {
        if let Self::Tensor(tensor) | Self::TensorF16(tensor) = self {
            visit(tensor);
        }
    }

    fn for_each_parameter(&self, visit: &mut dyn FnMut(Parameter<'_>)) {
        visit(match self {
            Self::QTensor(tensor) => Parameter::Quantized(tensor),
            Self::Tensor(tensor) | Self::TensorF16(tensor) => Parameter::Unnamed(tensor),
        });
    }
}

/// Implements `Parameters` for a container, given an iterator over what it holds.
macro_rules! container {
    ([$($generics:tt)*] $container:ty, |$this:ident| $items:expr) => {
        impl<$($generics)*> Parameters for $container {
            fn for_each(&self, visit: &mut dyn FnMut(&Tensor)) {
                let $this = self;
                for item in $items {
                    P::for_each(item, visit);
                }
            }

            fn for_each_parameter(&self, visit: &mut dyn FnMut(Parameter<'_>)) {
                let $this = self;
                for item in $items {
                    P::for_each_parameter(item, visit);
                }
            }
        }
    };
}

container!([K, P: Parameters, S] HashMap<K, P, S>, |map| map.values());
container!([P: Parameters] [P], |slice| slice);
container!([P: Parameters, const N: usize] [P; N], |array| array);
container!([P: Parameters] Vec<P>, |list| list);
container!([P: Parameters] Option<P>, |option| option.as_slice());
container!([P: Parameters + ?Sized] &P, |reference| [*reference]);
container!([P: Parameters + ?Sized] Arc<P>, |shared| [&**shared]);
