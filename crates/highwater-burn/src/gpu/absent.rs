//! Takes the place of `gpu.rs` in a build without a GPU backend, in which no `Gpu` can exist.

use crate::error::StepError;
use burn::backend::{DispatchDevice, DispatchTensor};
use highwater::DeviceId;

pub(crate) enum Gpu {}
pub(crate) struct Observing;

impl Gpu {
    pub fn of(_: &DispatchDevice) -> Option<&'static Self> {
        None
    }

    pub fn id(&self) -> DeviceId {
        match *self {}
    }

    pub fn observe(&self) -> Observing {
        match *self {}
    }

    pub fn read(&self) {
        match *self {}
    }

    pub fn finish(&self, _: &[DispatchTensor]) -> Result<(), StepError> {
        match *self {}
    }

    pub fn add_border(&self) {
        match *self {}
    }

    pub fn has_cut(&self) -> bool {
        match *self {}
    }

    pub fn show_cut(&self) {
        match *self {}
    }

    pub fn show_all(&self) {
        match *self {}
    }
}
