// The floor of `cost.py`: PyTorch reports each block and each module's call, to hooks that record
// nothing. Define HIGHWATER_CUDA for a GPU's blocks.

#include <Python.h>
#include <c10/core/CPUAllocator.h>
#include <torch/csrc/autograd/function.h>
#ifdef HIGHWATER_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#endif

namespace {

// Only the running node tells which layer a block of the backward pass belongs to.
void on_block() { torch::autograd::get_current_node(); }

c10::Allocator *inner;

void release(void *address) {
  on_block();
  inner->raw_deleter()(address);
}

struct HostAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    on_block();
    c10::DataPtr block = inner->allocate(bytes);
    (void)block.compare_exchange_deleter(inner->raw_deleter(), release);
    return block;
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void *to, const void *from, size_t bytes) const override { inner->copy_data(to, from, bytes); }
};

vectorcallfunc plain_call;

PyObject *call(PyObject *function, PyObject *const *values, size_t count, PyObject *names) {
  return plain_call(function, values, count, names);
}

}  // namespace

// Takes `Module._call_impl`.
extern "C" void install(PyFunctionObject *function) {
  plain_call = std::exchange(function->vectorcall, call);
  inner = c10::GetCPUAllocator();
  c10::SetCPUAllocator(new HostAllocator, UINT8_MAX);
#ifdef HIGHWATER_CUDA
  if (!c10::cuda::CUDACachingAllocator::get()->initialized()) return;
  c10::cuda::CUDACachingAllocator::attachAllocatorTraceTracker([](const auto &event) {
    if (event.action_ != std::decay_t<decltype(event)>::FREE_REQUESTED) on_block();
  });
#endif
}
