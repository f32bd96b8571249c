// Passes libtorch's allocations and backward operations on to Rust, and does no accounting itself.
//
// libtorch's C++ types change size between versions, so this file is compiled against the user's
// own headers. Define HIGHWATER_CUDA to get block events for GPUs, which needs CUDA's headers.
// The structs here mirror those in src/ffi.rs. No exception leaves this file, but for the
// allocator's own refusal on its way back to libtorch.

// The Python package puts that file's text in front.
#ifndef HIGHWATER_OPERATIONS
#include "operations.h"
#endif

#include <ATen/Context.h>
#include <ATen/SequenceNumber.h>
#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/core/CachingHostAllocator.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/util/flat_hash_map.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#ifdef HIGHWATER_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#endif

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <shared_mutex>
#include <thread>

namespace {

// A device is a CUDA ordinal, or this.
constexpr int32_t HOST = -1;

// The most blocks that one tensor has: a compressed sparse tensor has three.
constexpr size_t MOST_BLOCKS = 3;

struct Storage {
  int32_t device;
  // Whether the block's free will be reported. Memory of NumPy, of a mapped file or shared between
  // processes has no such event.
  bool is_reported;
  uint64_t address, bytes;
};

// One of PyTorch's private pools, or two zeros for the ordinary cache.
struct Pool {
  uint64_t capture, user;
};

struct Library {
  const char *path;
  uint64_t base;
};

struct Totals {
  int64_t allocated, allocated_peak, reserved;
};

struct Listener {
  void (*allocated)(int32_t device, Pool pool, uint64_t address, uint64_t bytes);
  void (*freed)(int32_t device, Pool pool, uint64_t address, uint64_t bytes);
  void (*refused)(int32_t device, uint64_t bytes);
  void (*reserved)(int32_t device, Pool pool, int64_t change);
  // CUDA's allocator is about to take memory from the driver.
  void (*cuda_grows)();
  // Returns whether this thread has just joined a backward pass, and so has to leave it later.
  bool (*operation_begins)(uint64_t forward_thread, int64_t number);
  // In a quiet pass: a block is about to come or go in an operation that had none before.
  void (*operation_found)(uint64_t forward_thread, uint64_t number);
  void (*gradient_stored)(const c10::TensorImpl *weight, const c10::TensorImpl *gradient);
  void (*thread_leaves)(bool has_failed);
  void (*witness_freed)(uint64_t witness);
};

Listener listener;
// A forked child reports nothing, unless it calls `resume_in_child`.
std::atomic<bool> is_forked{false};

// Returns false if `work` throws.
template <class Work> bool attempt(Work &&work) noexcept {
  try {
    work();
    return true;
  } catch (...) {
    return false;
  }
}

// The number of the operations that store a gradient.
constexpr uint64_t UNNUMBERED = UINT64_MAX;

// Whether a quiet pass is running, and the last of its operations that the listener has heard of.
std::atomic<bool> is_pass_quiet{false};
std::atomic<uint64_t> last_found{UNNUMBERED};

[[gnu::noinline]] void report_running_operation() noexcept {
  const auto node = torch::autograd::get_current_node();
  if (!node || node->sequence_nr() == UNNUMBERED) return;
  const uint64_t key = node->sequence_nr() + (node->thread_id() << 48);
  if (key == last_found.load(std::memory_order_relaxed)) return;
  last_found.store(key, std::memory_order_relaxed);
  listener.operation_found(node->thread_id(), node->sequence_nr());
}

// Call this before the listener hears of a block.
void find_operation() noexcept {
  if (is_pass_quiet.load(std::memory_order_relaxed)) report_running_operation();
}

// It is held for a few instructions, where a mutex would cost more than the work.
struct SpinLock {
  std::atomic_flag is_held;
  void lock() noexcept {
    while (is_held.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() noexcept { is_held.clear(std::memory_order_release); }
};

// Wraps the CPU's allocator. The hook for memory reports would be simpler, but torch.profiler
// needs that one for itself.
struct HostAllocator final : c10::Allocator {
  static inline HostAllocator *instance = nullptr;
  c10::Allocator *inner = c10::GetCPUAllocator();
  c10::DeleterFnPtr inner_deleter = inner->raw_deleter();
  SpinLock lock;
  ska::flat_hash_map<void *, size_t> sizes;

  c10::DataPtr allocate(size_t bytes) override {
    if (!is_forked) find_operation();
    try {
      c10::DataPtr block = inner->allocate(bytes);
      follow(block, bytes);
      return block;
    } catch (...) {
      if (!is_forked) listener.refused(HOST, bytes);
      throw;
    }
  }

  // Reports a block of the inner allocator, and later its free.
  void follow(c10::DataPtr &block, size_t bytes) noexcept {
    void *address = block.get();
    if (is_forked || !bytes || !address || address != block.get_context()) return;
    // A forked child inherits blocks that have this deleter already.
    if (!block.compare_exchange_deleter(inner_deleter, &release) && block.get_deleter() != &release) return;
    bool is_new = false;
    attempt([&] {
      std::lock_guard held(lock);
      is_new = sizes.emplace(address, bytes).second;
    });
    if (is_new) listener.allocated(HOST, {}, reinterpret_cast<uint64_t>(address), bytes);
  }

  // Returns the block's size, or 0 if it was never reported.
  size_t forget(void *address) noexcept {
    std::lock_guard held(lock);
    auto entry = sizes.find(address);
    if (entry == sizes.end()) return 0;
    size_t bytes = entry->second;
    sizes.erase(entry);
    return bytes;
  }

  static void release(void *address) {
    size_t bytes = is_forked ? 0 : instance->forget(address);
    if (bytes) {
      find_operation();
      listener.freed(HOST, {}, reinterpret_cast<uint64_t>(address), bytes);
    }
    instance->inner_deleter(address);
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void *to, const void *from, size_t bytes) const override {
    inner->copy_data(to, from, bytes);
  }
};

std::unique_ptr<at::ObserverContext> operation_begins(const at::RecordFunction &operation) {
  if (!is_forked && listener.operation_begins(operation.forwardThreadId(), operation.seqNr())) {
    // The engine runs this on the thread that does the last operation of the pass.
    bool is_queued = attempt([] {
      torch::autograd::Engine::get_default_engine().queue_callback(
          [] { listener.thread_leaves(false); });
    });
    if (!is_queued) listener.thread_leaves(false);
  }
  return nullptr;
}

// Each device has a thread of its own, and the engine tells only one thread that the pass has ended.
// So in a pass over several devices, a thread leaves unless it is sure to get another operation.
bool should_leave_after(torch::autograd::Node &node) {
  static std::atomic<int> pass_over_several_devices{-1};
  thread_local int pass_of_promised = -1;
  thread_local ska::flat_hash_set<torch::autograd::Node *> promised;

  const c10::Device own = node.device();
  const int pass = torch::autograd::get_current_graph_task_id();
  const bool crosses = std::ranges::any_of(node.next_edges(), [&](const auto &edge) {
    return edge.function && edge.function->device() != own;
  });
  if (crosses) pass_over_several_devices = pass;
  if (pass_over_several_devices != pass) return false;
  if (std::exchange(pass_of_promised, pass) != pass) promised.clear();
  promised.erase(&node);
  for (size_t index = 0; index < node.num_outputs(); index++) {
    auto *next = node.next_edge(index).function.get();
    if (next && next->device() == own && node.task_should_compute_output(index)) promised.insert(next);
  }
  return crosses || promised.empty();
}

// Reaches the lock under which a node writes a weight's gradient.
struct NodeLock : torch::autograd::Node {
  static std::mutex &of(Node &node) { return node.*&NodeLock::mutex_; }
};

// Whether a weight has a hook of the program's in the place of a `GradientHook`.
std::atomic<bool> has_foreign_hook{false};

// Reports a weight's gradients. A weight has room for one such hook, and the program's replaces it.
struct GradientHook final : torch::autograd::PostAccumulateGradHook {
  using Place = std::unique_ptr<PostAccumulateGradHook>;
  const Place &place;

  explicit GradientHook(const Place &place) : place(place) {}
  ~GradientHook() override {
    if (place && place.get() != this) has_foreign_hook = true;
  }
  void operator()(const at::Tensor &weight) override {
    const at::Tensor &gradient = weight.grad();
    if (is_forked || !gradient.defined()) return;
    listener.gradient_stored(weight.unsafeGetTensorImpl(), gradient.unsafeGetTensorImpl());
  }
  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs &) const override {}
  void apply_with_saved(at::Tensor &, torch::dynamo::autograd::SwapSavedVariables &) override {}
};

// A frozen weight gets the hook too, since nothing tells when it begins to train.
void hook_gradient(c10::TensorImpl *weight) noexcept {
  using torch::autograd::AutogradMeta;
  attempt([&] {
    if (!weight->autograd_meta()) weight->set_autograd_meta(std::make_unique<AutogradMeta>());
    auto &place = static_cast<AutogradMeta *>(weight->autograd_meta())->post_acc_grad_hooks_;
    if (!place) place = std::make_unique<GradientHook>(place);
    if (!dynamic_cast<GradientHook *>(place.get())) has_foreign_hook = true;
  });
}

void report_gradient(torch::autograd::AccumulateGrad &leaf) {
  if (dynamic_cast<GradientHook *>(leaf.tensor_post_acc_grad_hooks().get())) return;
  // Another thread that holds the lock is replacing the gradient, and will report it.
  std::unique_lock held(NodeLock::of(leaf), std::try_to_lock);
  if (!held) return;
  const at::Tensor gradient = leaf.variable.grad();
  held.unlock();
  if (!gradient.defined()) return;
  listener.gradient_stored(leaf.variable.unsafeGetTensorImpl(), gradient.unsafeGetTensorImpl());
}

void operation_ends(const at::RecordFunction &operation, at::ObserverContext *) {
  if (is_forked) return;
  if (std::uncaught_exceptions() > 0) return listener.thread_leaves(true);
  attempt([&] {
    auto node = torch::autograd::get_current_node();
    if (!node) return;
    // Only the operations that store a gradient have no number, and a cast that fails is slow.
    auto *unnumbered = operation.seqNr() < 0 ? node.get() : nullptr;
    if (auto *leaf = dynamic_cast<torch::autograd::AccumulateGrad *>(unnumbered)) report_gradient(*leaf);
    if (should_leave_after(*node)) listener.thread_leaves(false);
  });
}

// libtorch copies its callbacks for each operation, so even one that does nothing is slow.
void announce_operations(bool is_wanted) {
  static at::CallbackHandle handle = 0;
  if (is_wanted && !handle) {
    handle = at::addGlobalCallback(at::RecordFunctionCallback(operation_begins, operation_ends)
                                       .scopes({at::RecordScope::BACKWARD_FUNCTION}));
  } else if (!is_wanted && handle) {
    at::removeCallback(std::exchange(handle, 0));
  }
}

// Takes in which kinds of passes are running. The calls must not overlap.
void follow_passes(bool has_detailed, bool has_quiet) noexcept {
  last_found = UNNUMBERED;
  is_pass_quiet = has_quiet;
  if (has_detailed || has_quiet) attempt([&] { announce_operations(has_detailed || has_foreign_hook); });
}

// A hook that does nothing, and lives exactly as long as its node.
struct Witness final : torch::autograd::FunctionPreHook {
  using Gradients = torch::autograd::variable_list;
  Gradients operator()(const Gradients &gradients) override { return gradients; }
  void compiled_args(torch::dynamo::autograd::CompiledNodeArgs &) const override {}
  ~Witness() override {
    if (!is_forked) listener.witness_freed(reinterpret_cast<uint64_t>(this));
  }
};

// Whether a weight lies at most so many edges below a node.
bool uses_weight(const torch::autograd::Node &node, int edges) {
  return edges > 0 && std::ranges::any_of(node.next_edges(), [&](const auto &edge) {
    return edge.function && (edge.function->sequence_nr() == UNNUMBERED || uses_weight(*edge.function, edges - 1));
  });
}

// Gives the running operation a witness if it uses a weight, and returns the witness's address or 0.
// The operations above the model may be temporaries, such as a scaled loss.
uint64_t add_witness() noexcept {
  uint64_t address = 0;
  attempt([&] {
    auto node = torch::autograd::get_current_node();
    // A quiet pass doesn't see a weight's transposition. It may also be inside one of the node's hooks.
    if (!node || !uses_weight(*node, is_pass_quiet ? 2 : 1) || !node->pre_hooks().empty()) return;
    node->add_pre_hook(std::make_unique<Witness>());
    address = reinterpret_cast<uint64_t>(node->pre_hooks().back().get());
  });
  return address;
}

#ifdef HIGHWATER_CUDA
// PyTorch makes this call before its first block, which is the earliest moment to listen to CUDA
// without starting it.
struct GrowthCallback final : c10::FreeMemoryCallback {
  bool Execute() override {
    if (!is_forked) listener.cuda_grows();
    return false;
  }
};
#endif

// Highwater's threads still ask for figures while the process's exit destroys CUDA's allocator.
std::shared_mutex exit_lock;
bool has_exited = false;
// Keeps a fork from copying the pinned allocator's locks while Highwater's thread holds them.
std::mutex fork_lock;

bool start_listening(const Listener *given) noexcept {
  listener = *given;
  return attempt([] {
    pthread_atfork([] { fork_lock.lock(); }, [] { fork_lock.unlock(); },
                   [] {
                     is_forked = true;
                     fork_lock.unlock();
                   });
    std::atexit([] {
      if (is_forked) return;
      std::unique_lock held(exit_lock);
      has_exited = true;
    });
    // Tensors are still freed after static objects are destroyed, so this one never is.
    HostAllocator::instance = new HostAllocator;
    TORCH_CHECK(HostAllocator::instance->inner_deleter);
    c10::SetCPUAllocator(HostAllocator::instance, UINT8_MAX);
    announce_operations(true);
#ifdef HIGHWATER_CUDA
    c10::FreeCudaMemoryCallbacksRegistry()->Register("highwater", [] { return std::make_unique<GrowthCallback>(); });
#endif
  });
}

// The parent's threads may have left the locks taken and the table half changed, so all are made anew.
void resume_in_child() noexcept {
  if (!is_forked) return;
  new (&HostAllocator::instance->lock) SpinLock;
  is_pass_quiet = false;
  new (&HostAllocator::instance->sizes) decltype(HostAllocator::sizes);
  new (&exit_lock) std::shared_mutex;
  is_forked = false;
}

// Returns the number of GPUs, or 0 until the program has started CUDA.
int32_t started_gpus() noexcept {
  int32_t count = 0;
  attempt([&] {
    if (!at::detail::getCUDAHooks().isBuilt()) return;
    if (!c10::getDeviceAllocator(c10::DeviceType::CUDA)->initialized()) return;
    // This only waits for another thread that is still starting CUDA.
    at::globalContext().lazyInitDevice(c10::DeviceType::CUDA);
    count = static_cast<int32_t>(at::getNumGPUs());
  });
  return count;
}

// The tracker runs under the allocator's lock, and can't be detached.
bool listen_to_cuda() noexcept {
#ifdef HIGHWATER_CUDA
  return attempt([] {
    TORCH_CHECK(c10::cuda::CUDACachingAllocator::isEnabled());
    c10::cuda::CUDACachingAllocator::attachAllocatorTraceTracker([](const auto &event) {
      using Event = std::decay_t<decltype(event)>;
      const auto bytes = static_cast<int64_t>(event.size_);
      const Pool pool{event.mempool_.first, event.mempool_.second};
      if (event.action_ != Event::FREE_REQUESTED) find_operation();
      switch (event.action_) {
        case Event::ALLOC: return listener.allocated(event.device_, pool, event.addr_, bytes);
        case Event::FREE_COMPLETED: return listener.freed(event.device_, pool, event.addr_, bytes);
        case Event::OOM: return listener.refused(event.device_, bytes);
        case Event::SEGMENT_ALLOC:
        case Event::SEGMENT_MAP: return listener.reserved(event.device_, pool, bytes);
        case Event::SEGMENT_FREE:
        case Event::SEGMENT_UNMAP: return listener.reserved(event.device_, pool, -bytes);
        default: return;
      }
    });
  });
#else
  return false;
#endif
}

// cudaMallocAsync's figures come from a memory pool. Reading one ruins a graph capture on any
// thread, unless the reader is in relaxed mode.
class RelaxedCapture {
  int mode = 2;  // CU_STREAM_CAPTURE_MODE_RELAXED

  void exchange() {
    static void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    static void *call = driver ? dlsym(driver, "cuThreadExchangeStreamCaptureMode") : nullptr;
    if (call) reinterpret_cast<int (*)(int *)>(call)(&mode);
  }

 public:
  RelaxedCapture() { exchange(); }
  ~RelaxedCapture() { exchange(); }
};

// Returns false if `question` throws, or if the allocator is gone.
template <class Question> bool ask_cuda(Question &&question) noexcept {
  std::shared_lock held(exit_lock);
  RelaxedCapture relaxed;
  return !has_exited && attempt(question);
}

// Reads PyTorch's own counters, and resets none.
bool cuda_totals(int32_t device, Totals *totals) noexcept {
  return ask_cuda([&] {
    auto stats = c10::getDeviceAllocator(c10::DeviceType::CUDA)->getDeviceStats(device);
    // cudaMallocAsync doesn't count requested bytes.
    const auto &used = (stats.requested_bytes[0].allocated ? stats.requested_bytes
                                                           : stats.allocated_bytes)[0];
    *totals = {used.current, used.peak, stats.reserved_bytes[0].current};
  });
}

// Reads the share of a GPU that `set_per_process_memory_fraction` leaves to the allocator.
bool cuda_fraction(int32_t device, double *fraction) noexcept {
#ifdef HIGHWATER_CUDA
  return ask_cuda([&] { *fraction = c10::cuda::CUDACachingAllocator::getMemoryFraction(device); });
#else
  return false;
#endif
}

// Reads what the allocator of pinned memory holds, in use or cached. It doesn't start CUDA.
bool pinned_bytes(int64_t *bytes) noexcept {
  std::lock_guard no_fork(fork_lock);
  std::shared_lock held(exit_lock);
  auto *allocator = has_exited ? nullptr : at::getHostAllocator(c10::DeviceType::CUDA);
  return allocator && attempt([&] { *bytes = allocator->get_stats().allocated_bytes.current; });
}

bool is_benchmarking() noexcept { return at::globalContext().benchmarkCuDNN(); }

// Finds the library that calls cuDNN and cuBLAS.
bool cuda_library(Library *found) noexcept {
  return dl_iterate_phdr(
      [](dl_phdr_info *object, size_t, void *found) -> int {
        if (!std::string_view(object->dlpi_name).ends_with("libtorch_cuda.so")) return 0;
        *static_cast<Library *>(found) = {object->dlpi_name, object->dlpi_addr};
        return 1;
      },
      found);
}

// A block of the host that is older than the shim is reported now.
Storage block_of(const c10::TensorImpl &dense) {
  if (!dense.has_storage()) return {};
  c10::StorageImpl *storage = dense.unsafe_storage().unsafeGetStorageImpl();
  if (!storage) return {};
  c10::DataPtr &block = storage->_mutable_data_ptr_no_checks();
  const auto address = reinterpret_cast<uint64_t>(block.get());
  if (address && block.device().is_cuda()) {
    // The outputs of a replayed graph only point into its pool, and CuPy's arrays into another.
    const auto deleter = c10::getDeviceAllocator(c10::DeviceType::CUDA)->raw_deleter();
    return {block.device().index(), block.get_deleter() == deleter, address, storage->nbytes()};
  }
  if (!address || !block.device().is_cpu()) return {};
  HostAllocator::instance->follow(block, storage->nbytes());
  return {HOST, block.get_deleter() == &HostAllocator::release, address, storage->nbytes()};
}

// Fills in the blocks that hold a tensor's data, and leaves the other entries empty.
void blocks_of(const c10::TensorImpl *tensor, Storage (*found)[MOST_BLOCKS]) noexcept {
  attempt([&] {
    auto fill = [&](std::initializer_list<at::Tensor> parts) {
      std::ranges::transform(parts, *found, [](const auto &part) { return block_of(*part.unsafeGetTensorImpl()); });
    };
    if (tensor->has_storage()) {
      (*found)[0] = block_of(*tensor);
    } else if (auto *sparse = dynamic_cast<const at::SparseTensorImpl *>(tensor)) {
      fill({sparse->indices(), sparse->values()});
    } else if (auto *rows = dynamic_cast<const at::SparseCsrTensorImpl *>(tensor)) {
      fill({rows->compressed_indices(), rows->plain_indices(), rows->values()});
    }
  });
}

// Takes the place of `zeros_like`, and returns a new tensor on the argument's own memory.
void return_view(const c10::OperatorHandle &operation, c10::Stack *stack) {
  const auto first = stack->end() - static_cast<ptrdiff_t>(operation.schema().arguments().size());
  const at::Tensor tensor = first->toTensor();
  stack->erase(first, stack->end());
  stack->emplace_back(tensor.defined() && tensor.has_storage() ? tensor.tensor_data() : at::Tensor());
}

// While this is on, the calling thread may run no other operation. Only PyTorch's tests use that key.
bool view_for_zeros(bool is_on) noexcept {
  constexpr auto KEY = c10::DispatchKey::TESTING_ONLY_GenericMode;
  return attempt([&] {
    [[maybe_unused]] static const auto *kernel = new auto(c10::Dispatcher::singleton().registerImpl(
        {"aten::zeros_like", ""}, KEY, c10::KernelFunction::makeFromBoxedFunction<return_view>(), {}, nullptr, "highwater"));
    c10::impl::tls_set_dispatch_key_included(KEY, is_on);
  });
}

const c10::TensorImpl *implementation_of(const at::Tensor *tensor) noexcept {
  return tensor->unsafeGetTensorImpl();
}

void follow_operations(const operations::Follower *follower) noexcept { operations::follow(follower, is_forked); }

uint64_t next_number() noexcept { return at::sequence_number::peek(); }

bool is_grad_enabled() noexcept { return c10::GradMode::is_enabled(); }

bool requires_grad(const c10::TensorImpl *tensor) noexcept { return tensor->requires_grad(); }

uint64_t this_thread() noexcept { return at::RecordFunction::currentThreadId(); }

}  // namespace

struct Shim {
  decltype(&::start_listening) start_listening;
  decltype(&::resume_in_child) resume_in_child;
  decltype(&::started_gpus) started_gpus;
  decltype(&::listen_to_cuda) listen_to_cuda;
  decltype(&::cuda_totals) cuda_totals;
  decltype(&::cuda_fraction) cuda_fraction;
  decltype(&::is_benchmarking) is_benchmarking;
  decltype(&::cuda_library) cuda_library;
  decltype(&::blocks_of) blocks_of;
  decltype(&::implementation_of) implementation_of;
  decltype(&::next_number) next_number;
  decltype(&::this_thread) this_thread;
  decltype(&::is_grad_enabled) is_grad_enabled;
  decltype(&::requires_grad) requires_grad;
  decltype(&::view_for_zeros) view_for_zeros;
  decltype(&::follow_passes) follow_passes;
  decltype(&::hook_gradient) hook_gradient;
  decltype(&::add_witness) add_witness;
  decltype(&::pinned_bytes) pinned_bytes;
  decltype(&::follow_operations) follow_operations;
  decltype(&operations::operand_of) operand_of;
  // The least that a node of a graph takes.
  uint64_t node_bytes;
};

extern "C" const Shim HIGHWATER_SHIM = {
    start_listening, resume_in_child, started_gpus, listen_to_cuda, cuda_totals, cuda_fraction,
    is_benchmarking, cuda_library, blocks_of, implementation_of, next_number, this_thread,
    is_grad_enabled, requires_grad, view_for_zeros, follow_passes, hook_gradient, add_witness,
    pinned_bytes, follow_operations, operations::operand_of,
    sizeof(torch::autograd::Node),
};
