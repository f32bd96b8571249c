//! The layer against a receiver that decodes its requests.

mod certificates;
mod certificates_are_checked;
mod collectors_never_harm_a_job;
#[cfg(feature = "grpc")]
mod grpc_carries_the_same_traces;
#[cfg(feature = "grpc")]
mod grpc_receiver;
mod receiver;
mod settings_come_from_the_environment;
mod steps_become_traces;
mod the_libraries_alone_fall_short;
mod trainer;
mod warnings_name_the_wrong_setting;

#[global_allocator]
static ALLOCATOR: highwater::probe::CountingAllocator = highwater::probe::CountingAllocator::new();
