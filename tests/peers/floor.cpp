// The floors of `cost.py`: hooks that only append to a log, which nothing reads. Define HIGHWATER_CUDA
// for a GPU's blocks.
//
// Any tool needs each block's event, for an exact peak and for the blocks of a spike. A tool that sees
// the layers, and doesn't guess them, also needs each module's call and the backward pass's node.

#include <Python.h>
#include <c10/core/CPUAllocator.h>
#include <torch/csrc/autograd/function.h>
#ifdef HIGHWATER_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#endif

#include <array>

namespace {

bool has_layers;
volatile uint64_t open_layer;
volatile int64_t total, peak;

struct Event {
  uint64_t subject;
  int64_t change;
};

void append(Event event) {
  [[gnu::used]] static std::array<Event, 1 << 14> log;
  static size_t length;
  log[length++ % log.size()] = event;
}

void move_to(uint64_t layer) {
  if (layer != open_layer) append({layer, 0});
  open_layer = layer;
}

void on_block(uint64_t address, int64_t change) {
  if (const auto node = has_layers ? torch::autograd::get_current_node() : nullptr) move_to(node->sequence_nr());
  total = total + change;
  if (total > peak) peak = total;
  append({address, change});
}

c10::Allocator *inner;

// A real tool would also have to look up the block's size.
void release(void *address) {
  on_block(reinterpret_cast<uint64_t>(address), 0);
  inner->raw_deleter()(address);
}

struct HostAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    c10::DataPtr block = inner->allocate(bytes);
    on_block(reinterpret_cast<uint64_t>(block.get()), bytes);
    (void)block.compare_exchange_deleter(inner->raw_deleter(), release);
    return block;
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void *to, const void *from, size_t bytes) const override { inner->copy_data(to, from, bytes); }
};

vectorcallfunc plain_call;

PyObject *call(PyObject *function, PyObject *const *values, size_t count, PyObject *names) {
  const uint64_t outer = open_layer;
  move_to(reinterpret_cast<uint64_t>(values[0]));
  PyObject *output = plain_call(function, values, count, names);
  move_to(outer);
  return output;
}

}  // namespace

// Takes `Module._call_impl`.
extern "C" void follow_layers(PyFunctionObject *function) {
  has_layers = true;
  plain_call = std::exchange(function->vectorcall, call);
}

extern "C" void follow_blocks() {
  inner = c10::GetCPUAllocator();
  c10::SetCPUAllocator(new HostAllocator, UINT8_MAX);
#ifdef HIGHWATER_CUDA
  if (!c10::cuda::CUDACachingAllocator::get()->initialized()) return;
  c10::cuda::CUDACachingAllocator::attachAllocatorTraceTracker([](const auto &event) {
    using Action = std::decay_t<decltype(event)>;
    const auto bytes = static_cast<int64_t>(event.size_);
    if (event.action_ == Action::ALLOC) on_block(event.addr_, bytes);
    if (event.action_ == Action::FREE_COMPLETED) on_block(event.addr_, -bytes);
  });
#endif
}
