//! Reads how to leave a stack frame from the program's unwind tables, and caches the answer.
#![allow(unsafe_code)]

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameOffset, NativeEndian, Register, RegisterRule,
    UnwindContext, UnwindContextStorage, UnwindSection, UnwindTableRow, Vendor,
};
use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[cfg(target_arch = "x86_64")]
const POINTERS: (Register, Register) = (gimli::X86_64::RSP, gimli::X86_64::RBP);
#[cfg(target_arch = "aarch64")]
const POINTERS: (Register, Register) = (gimli::AArch64::SP, gimli::AArch64::X29);
const STACK_POINTER: Register = POINTERS.0;
const FRAME_POINTER: Register = POINTERS.1;

const CACHE_BITS: u32 = 12;
/// The number of entries that an address may use. Four fill one cache line of the processor.
const WAYS: usize = 4;

/// A rule and the return address that it belongs to. `check` holds their exclusive or, so a reader
/// that sees halves of two different writes finds no match, and no lock is needed.
struct Entry {
    check: AtomicU64,
    rule: AtomicU64,
}

#[repr(align(64))]
struct Bucket([Entry; WAYS]);

static CACHE: [Bucket; 1 << CACHE_BITS] = [const {
    Bucket(
        [const {
            Entry {
                check: AtomicU64::new(0),
                rule: AtomicU64::new(0),
            }
        }; WAYS],
    )
}; 1 << CACHE_BITS];

/// Says where a function's caller has its stack pointer, and where below that the function saved
/// the return address and the frame pointer. It is packed into one word, to fit the cache.
#[derive(Clone, Copy)]
pub(super) struct Rule(u64);

impl Rule {
    /// The width of each of the three distances, which allows frames of up to 2 MiB.
    const FIELD_BITS: u32 = 21;

    /// Returns the rule for the frame that `return_address` lies in. There is none for the
    /// outermost frame, for a signal handler's caller, and for code without unwind tables.
    #[inline(always)]
    pub fn at(return_address: usize) -> Option<Self> {
        let key = return_address as u64;
        // Nearby addresses get nearby buckets, which keeps the processor's cache warm.
        let bucket = &CACHE[(return_address >> 2) % CACHE.len()];
        let mut way = 0;
        let packed = loop {
            let Some(entry) = bucket.0.get(way) else {
                break Self::read_into(bucket, key);
            };
            let packed = entry.rule.load(Relaxed);
            if entry.check.load(Relaxed) ^ packed == key {
                break packed;
            }
            way += 1;
        };
        (packed != 0).then_some(Self(packed))
    }

    /// Whether [`Self::frame_size`] counts from the frame pointer and not from the stack pointer.
    #[inline(always)]
    pub fn is_relative_to_frame_pointer(self) -> bool {
        self.0 >> 63 != 0
    }

    /// The distance up to the caller's stack pointer.
    #[inline(always)]
    pub fn frame_size(self) -> usize {
        self.field(0)
    }

    /// The distance from the caller's stack pointer down to the return address.
    #[inline(always)]
    pub fn return_address_depth(self) -> usize {
        self.field(1)
    }

    /// The same for the caller's frame pointer, or zero if the function leaves that alone.
    #[inline(always)]
    pub fn frame_pointer_depth(self) -> usize {
        self.field(2)
    }

    #[inline(always)]
    fn field(self, index: u32) -> usize {
        (self.0 >> (index * Self::FIELD_BITS)) as usize % (1 << Self::FIELD_BITS)
    }

    fn pack(base: Register, distances: [i64; 3]) -> Option<Self> {
        let mut packed = match base {
            STACK_POINTER => 0,
            FRAME_POINTER => 1 << 63,
            _ => return None,
        };
        for (index, distance) in (0..).zip(distances) {
            let field = (u64::try_from(distance).ok()).filter(|d| d >> Self::FIELD_BITS == 0)?;
            packed |= field << (index * Self::FIELD_BITS);
        }
        Some(Self(packed))
    }

    /// Reads a rule and caches it. Zero stands for no rule, and is cached too.
    #[cold]
    fn read_into(bucket: &Bucket, return_address: u64) -> u64 {
        // A call may be a function's last instruction, so the address is moved back into the call.
        let packed = Self::read(return_address - 1).map_or(0, |rule| rule.0);
        let empty = bucket.0.iter().find(|entry| entry.check.load(Relaxed) == 0);
        let entry =
            empty.unwrap_or(&bucket.0[(return_address >> (CACHE_BITS + 2)) as usize % WAYS]);
        entry.rule.store(packed, Relaxed);
        entry.check.store(return_address ^ packed, Relaxed);
        packed
    }

    fn read(address: u64) -> Option<Self> {
        let (bytes, offset) = find_unwind_entry(address)?;
        let mut section = EhFrame::new(bytes, NativeEndian);
        if cfg!(target_arch = "aarch64") {
            section.set_vendor(Vendor::AArch64);
        }
        let bases = BaseAddresses::default().set_eh_frame(bytes.as_ptr() as u64);
        let entry = (section.fde_from_offset(&bases, offset, EhFrame::cie_from_offset)).ok()?;
        let mut context = UnwindContext::<usize, SmallStorage>::new_in();
        let row = (entry.unwind_info_for_address(&section, &bases, &mut context, address)).ok()?;
        let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else {
            return None;
        };
        let RegisterRule::Offset(return_address) =
            row.register(entry.cie().return_address_register())?
        else {
            return None;
        };
        let frame_pointer = match row.register(FRAME_POINTER) {
            Some(RegisterRule::Offset(offset)) => offset,
            None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => 0,
            Some(_) => return None,
        };
        let depths = (return_address.checked_neg()?, frame_pointer.checked_neg()?);
        Self::pack(register, [offset, depths.0, depths.1])
    }
}

/// Room for the registers that an ordinary function saves. gimli's default is six times as large,
/// and the calling thread may have little stack to spare.
struct SmallStorage;

impl UnwindContextStorage<usize> for SmallStorage {
    type Rules = [(Register, RegisterRule<usize>); 32];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

/// Returns the part of `.eh_frame` that describes the function at `address`, and the offset of the
/// function's entry in it. The bytes are valid while that function is on this thread's stack.
fn find_unwind_entry<'a>(address: u64) -> Option<(&'a [u8], EhFrameOffset)> {
    unsafe extern "C" {
        /// The lookup that panics use. It knows every loaded library, and does a binary search, so
        /// a large library costs no more than a small one. From glibc 2.35 on it takes no lock.
        fn _Unwind_Find_FDE(address: *const c_void, bases: *mut [usize; 3]) -> *const u8;
    }
    // SAFETY: the address is only compared, and `bases` has room for the three results.
    let entry = unsafe { _Unwind_Find_FDE(address as *const c_void, &mut [0; 3]) };
    if entry.is_null() {
        return None;
    }
    // SAFETY: an entry begins with its length and the distance back to the header that it shares.
    let [length, distance] = unsafe { entry.cast::<[i32; 2]>().read_unaligned() };
    let length = usize::try_from(length).ok()? + 4;
    let offset = usize::try_from(distance).ok()?.checked_sub(4)?;
    // SAFETY: the header, the entry and all between them lie in one mapped, read-only section.
    let bytes = unsafe { std::slice::from_raw_parts(entry.sub(offset), offset + length) };
    Some((bytes, EhFrameOffset(offset)))
}
