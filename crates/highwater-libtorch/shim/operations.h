// Passes each of libtorch's operations on to Rust, with its tensors, while Rust asks for that. It
// reads only their sizes and addresses, and keeps none of them. The structs mirror those in
// src/flow/ffi.rs.

#define HIGHWATER_OPERATIONS
#define AT_PER_OPERATOR_HEADERS
// The headers' debug checks read fields that a release of libtorch never sets.
#ifndef NDEBUG
#define NDEBUG
#endif
#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <algorithm>
#include <atomic>
#include <vector>

namespace {
namespace operations {

struct Operand {
  // A CUDA ordinal, or -1 for the host.
  int32_t device;
  uint64_t address, block_bytes;
  const int64_t *sizes, *strides;
  size_t rank;
  const char *dtype;
  uint64_t value_bytes;
};

struct Operation {
  const char *name;
  const Operand *operands;
  size_t operand_count;
  // Its first list of integers, or else its first integer.
  const int64_t *numbers;
  size_t number_count;
  bool is_autocast;
};

struct Follower {
  void (*begins)(const Operation *);
  void (*ends)(const Operation *);
};

std::atomic<const Follower *> follower;
std::atomic<const std::atomic<bool> *> is_muted;

// Returns false for a tensor that has no plain block, such as a sparse, fake or distributed one.
bool operand_of(const c10::TensorImpl *tensor, Operand *operand) noexcept try {
  if (!tensor->has_storage() || tensor->key_set().has(c10::DispatchKey::Python) ||
      tensor->is_nested() || tensor->has_symbolic_sizes_strides()) {
    return false;
  }
  c10::StorageImpl *storage = tensor->unsafe_storage().unsafeGetStorageImpl();
  if (!storage) return false;
  const c10::DataPtr &block = storage->_mutable_data_ptr_no_checks();
  const c10::Device device = block.device();
  if (!block.get() || !(device.is_cuda() || device.is_cpu())) return false;
  const c10::IntArrayRef sizes = tensor->sizes();
  *operand = {device.is_cuda() ? device.index() : -1,
              reinterpret_cast<uint64_t>(block.get()),
              storage->nbytes(),
              sizes.data(),
              tensor->strides().data(),
              sizes.size(),
              c10::toString(tensor->dtype().toScalarType()),
              tensor->itemsize()};
  return true;
} catch (...) {
  return false;
}

// TorchScript's interpreter passes its whole stack, with the operation's own values on top.
c10::ArrayRef<c10::IValue> last(c10::ArrayRef<c10::IValue> values, size_t count) {
  return values.slice(values.size() - std::min(count, values.size()));
}

void collect(c10::ArrayRef<c10::IValue> values, std::vector<Operand> &operands) {
  for (const c10::IValue &value : values) {
    Operand operand;
    if (value.isList()) collect(value.toListRef(), operands);
    if (value.isTensor() && operand_of(value.toTensor().unsafeGetTensorImpl(), &operand)) {
      operands.push_back(operand);
    }
  }
}

std::vector<int64_t> numbers_in(c10::ArrayRef<c10::IValue> values) {
  std::vector<int64_t> numbers;
  for (const c10::IValue &value : values) {
    if (value.isInt() && numbers.empty()) numbers = {value.toInt()};
    if (!value.isList() || value.toListRef().empty() || !value.toListRef()[0].isInt()) continue;
    numbers.clear();
    for (const c10::IValue &item : value.toListRef()) {
      if (item.isInt()) numbers.push_back(item.toInt());
    }
    break;
  }
  return numbers;
}

std::unique_ptr<at::ObserverContext> begin(const at::RecordFunction &call) noexcept try {
  struct Followed final : at::ObserverContext {};
  // Ranges such as an autograd node's are no operations.
  if (*is_muted.load() || !call.operator_name()) return nullptr;
  auto followed = std::make_unique<Followed>();
  std::vector<Operand> inputs;
  const auto arguments = last(call.inputs(), call.num_inputs());
  collect(arguments, inputs);
  const std::vector<int64_t> numbers = numbers_in(arguments);
  const bool is_autocast = !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCUDA) ||
                           !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCPU);
  const Operation operation{call.name(), inputs.data(), inputs.size(), numbers.data(), numbers.size(), is_autocast};
  follower.load()->begins(&operation);
  return followed;
} catch (...) {
  return nullptr;
}

void end(const at::RecordFunction &call, at::ObserverContext *followed) noexcept {
  if (!followed) return;
  std::vector<Operand> outputs;
  try {
    collect(last(call.outputs(), call.num_outputs()), outputs);
  } catch (...) {
    outputs.clear();
  }
  const Operation operation{"", outputs.data(), outputs.size(), nullptr, 0, false};
  follower.load()->ends(&operation);
}

// Starts to follow the operations of all threads, or with null stops. While none are followed,
// libtorch has no callback for them, and so takes its fast path. Calls must not overlap.
void follow(const Follower *given, const std::atomic<bool> &muted) noexcept try {
  static at::CallbackHandle handle = at::INVALID_CALLBACK_HANDLE;
  if (handle) at::removeCallback(std::exchange(handle, at::INVALID_CALLBACK_HANDLE));
  if (!given) return;
  follower = given;
  is_muted = &muted;
  handle = at::addGlobalCallback(
      at::RecordFunctionCallback(begin, end).needsInputs(true).needsOutputs(true).scopes({at::RecordScope::FUNCTION}));
} catch (...) {
}

}  // namespace operations
}  // namespace

