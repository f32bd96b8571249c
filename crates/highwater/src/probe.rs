//! Where the numbers come from.
//!
//! | probe | device | exact | used |
//! | --- | --- | --- | --- |
//! | `cuda_pool` | a GPU's current memory pool, which cudarc and candle allocate from | yes | by default |
//! | `allocator` | the host's heap | yes | if [`CountingAllocator`] is the global allocator |
//! | `rss` | the process's resident memory | no | otherwise |
//! | `device` | a whole GPU, for allocators that bypass the pool | no | if you choose `DeviceLevel` |
//!
//! For any other allocator, implement [`Probe`].

pub use crate::source::counting::{CountingAllocator, PinnedBytes};
#[cfg(feature = "cuda")]
pub use crate::source::cuda::device_level::DeviceLevel;
#[cfg(feature = "cuda")]
pub use crate::source::cuda::room::{GpuRoom, NcclStart};
pub use crate::source::probe::{Details, Probe, ProbeError, Reading};
pub use crate::source::resident::read_pinned_with;

/// Makes a [`CountingAllocator`] the global allocator. It counts for the system's allocator, or for
/// a unit struct that you name.
///
/// ```
/// highwater::count_allocations!();
/// # fn main() {}
/// ```
///
/// ```
/// # use std::alloc::System as Jemalloc;
/// highwater::count_allocations!(Jemalloc);
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! count_allocations {
    () => {
        $crate::count_allocations!(::std::alloc::System);
    };
    ($allocator:path) => {
        const _: () = {
            #[global_allocator]
            static COUNTING: $crate::probe::CountingAllocator<$allocator> =
                $crate::probe::CountingAllocator::wrap($allocator);
        };
    };
}
