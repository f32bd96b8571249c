//! Operations as the shim passes them. The C structs mirror those in `shim/operations.h`.
#![allow(unsafe_code)]

use super::operand::Operand;
use crate::ffi::{Device, SHIM, TensorRef};
use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

#[repr(C)]
pub(crate) struct RawOperand {
    device: Device,
    address: u64,
    block_bytes: u64,
    sizes: *const u64,
    strides: *const u64,
    rank: usize,
    dtype: *const c_char,
    value_bytes: u64,
}

/// The shim's pointers are valid for as long as a reference to this is.
#[repr(C)]
pub(crate) struct Operation {
    name: *const c_char,
    operands: *const RawOperand,
    operand_count: usize,
    numbers: *const i64,
    number_count: usize,
    pub is_autocast: bool,
}

/// What the shim calls. It gives `begins` the inputs, and `ends` the outputs.
#[repr(C)]
pub(crate) struct Follower {
    pub begins: extern "C" fn(&Operation),
    pub ends: extern "C" fn(&Operation),
}

/// # Safety
///
/// `start` must point to `length` values, unless there are none.
unsafe fn slice<'a, T>(start: *const T, length: usize) -> &'a [T] {
    match length {
        0 => &[],
        // SAFETY: the caller vouches for the values.
        _ => unsafe { std::slice::from_raw_parts(start, length) },
    }
}

impl Operation {
    pub fn name(&self) -> String {
        // SAFETY: the shim has set the name to a C string.
        let name = unsafe { CStr::from_ptr(self.name) }.to_string_lossy();
        name.strip_prefix("aten::").unwrap_or(&name).to_owned()
    }

    pub(super) fn operands(&self) -> impl Iterator<Item = Operand> {
        // SAFETY: the shim has passed so many operands, whose tensors the operation holds.
        unsafe {
            slice(self.operands, self.operand_count)
                .iter()
                .map(|raw| raw.read())
        }
    }

    /// Its first list of integers, or else its first integer.
    pub fn numbers(&self) -> &[i64] {
        // SAFETY: the shim has passed so many numbers.
        unsafe { slice(self.numbers, self.number_count) }
    }
}

impl RawOperand {
    /// # Safety
    ///
    /// The tensor must be alive, and unchanged since the shim has filled this in.
    unsafe fn read(&self) -> Operand {
        // SAFETY: the tensor has a size and a stride for each dimension, and the name is a literal.
        let (shape, strides, dtype) = unsafe {
            let (sizes, strides) = (slice(self.sizes, self.rank), slice(self.strides, self.rank));
            (sizes, strides, CStr::from_ptr(self.dtype))
        };
        let in_bytes = |stride: &u64| stride.saturating_mul(self.value_bytes);
        Operand {
            block: (self.device, self.address),
            block_bytes: self.block_bytes,
            shape: shape.to_vec(),
            strides: strides.iter().map(in_bytes).collect(),
            dtype: in_rusts_spelling(dtype.to_str().unwrap_or_default()),
            value_bytes: self.value_bytes,
        }
    }
}

/// Returns `None` for a tensor that has no plain block.
pub(super) fn operand_of(tensor: TensorRef<'_>) -> Option<Operand> {
    let mut raw = MaybeUninit::uninit();
    // SAFETY: the shim has filled it in if it returns true, and the tensor is borrowed.
    (SHIM.get()?.operand_of)(tensor, &mut raw).then(|| unsafe { raw.assume_init_ref().read() })
}

fn in_rusts_spelling(dtype: &str) -> &str {
    match dtype {
        "Double" => "f64",
        "Float" => "f32",
        "Half" => "f16",
        "BFloat16" => "bf16",
        "Long" => "i64",
        "Int" => "i32",
        "Short" => "i16",
        "Char" => "i8",
        "Byte" => "u8",
        "Bool" => "bool",
        "ComplexFloat" => "c64",
        "ComplexDouble" => "c128",
        other => other,
    }
}
