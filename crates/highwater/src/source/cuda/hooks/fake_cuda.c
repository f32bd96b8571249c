// The C side of the hooks' tests. It is compiled three times: as a fake driver, as a wrapper that
// is preloaded before the driver, and as a program that calls the driver.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

typedef unsigned long long Address;
typedef size_t Handle;

enum { SUCCESS, INVALID_VALUE, OUT_OF_MEMORY };
// Any other stream belongs to the device with the stream's number, and so does any other pool.
enum { LEGACY_STREAM = 0, PER_THREAD_STREAM = 2, CAPTURING_STREAM = 9 };
enum { CONTEXT_DEVICE = 1, CAPACITY = 1000, BAD_SIZE = 13, PAGED_SIZE = 21 };

#if defined(DRIVER)

// The address that was freed last.
Address last_freed;
// How often the device of a stream was asked for.
Address device_queries;
// How often it was asked whether a stream is capturing.
Address capture_queries;

// A block's address encodes the arguments, which shows that they arrived unchanged.
static int allocate(Address *address, size_t bytes, Handle pool, Handle stream) {
  if (bytes > CAPACITY) return OUT_OF_MEMORY;
  if (bytes == BAD_SIZE) return INVALID_VALUE;
  *address = bytes ? bytes * 100 + pool * 10 + stream : 0;
  // Such a block lies on a page of its stream's own. All others lie on the page of the null pointer.
  if (bytes == PAGED_SIZE) *address = stream << 21;
  return SUCCESS;
}

static int release(Address address, Handle stream) {
  if (stream == CAPTURING_STREAM) return INVALID_VALUE;
  last_freed = address;
  return SUCCESS;
}

int cuMemAlloc_v2(Address *a, size_t n) { return allocate(a, n, 0, 0); }
int cuMemAllocAsync(Address *a, size_t n, Handle s) { return allocate(a, n, 0, s); }
int cuMemAllocAsync_ptsz(Address *a, size_t n, Handle s) { return allocate(a, n, 0, s); }
int cuMemAllocFromPoolAsync(Address *a, size_t n, Handle p, Handle s) { return allocate(a, n, p, s); }
int cuMemFree_v2(Address a) { return release(a, 0); }
int cuMemFreeAsync(Address a, Handle s) { return release(a, s); }
int cuMemFreeAsync_ptsz(Address a, Handle s) { return release(a, s); }

int cuStreamBeginCapture_v2(void) { return SUCCESS; }

int cuStreamIsCapturing(Handle stream, int *status) {
  capture_queries++;
  *status = stream == CAPTURING_STREAM;
  return SUCCESS;
}

#ifndef BEFORE_CUDA_12_8
int cuStreamGetDevice(Handle stream, int *device) {
  if (stream == CAPTURING_STREAM) __builtin_trap();
  device_queries++;
  *device = stream == LEGACY_STREAM ? CONTEXT_DEVICE : (int)stream;
  return SUCCESS;
}
#endif

int cuCtxGetDevice(int *device) {
  *device = CONTEXT_DEVICE;
  return SUCCESS;
}

int cuDeviceGetMemPool(Handle *pool, int device) {
  *pool = device;
  return SUCCESS;
}

int cuThreadExchangeStreamCaptureMode(int *mode) { return mode ? SUCCESS : INVALID_VALUE; }

#elif defined(WRAPPER)

Address wrapped_calls;

int cuMemAllocAsync(Address *address, size_t bytes, Handle stream) {
  int (*next)(Address *, size_t, Handle) = dlsym(RTLD_NEXT, "cuMemAllocAsync");
  wrapped_calls++;
  return next(address, bytes, stream);
}

#else

int cuMemAlloc_v2(Address *, size_t);
int cuMemAllocAsync(Address *, size_t, Handle);
int cuMemAllocAsync_ptsz(Address *, size_t, Handle);
int cuMemAllocFromPoolAsync(Address *, size_t, Handle, Handle);
int cuMemFree_v2(Address);
int cuMemFreeAsync(Address, Handle);
int cuMemFreeAsync_ptsz(Address, Handle);

#ifndef NEVER_CAPTURES
int cuStreamBeginCapture_v2(void);
int begin_capture(void) { return cuStreamBeginCapture_v2(); }
#endif

// Calls one of the driver's functions. The numbers are those of `Call` in tests.rs.
int call_driver(int function, Address *address, size_t bytes, Handle pool, Handle stream) {
  switch (function) {
    case 0: return cuMemAlloc_v2(address, bytes);
    case 1: return cuMemAllocAsync(address, bytes, stream);
    case 2: return cuMemAllocAsync_ptsz(address, bytes, stream);
    case 3: return cuMemAllocFromPoolAsync(address, bytes, pool, stream);
    case 4: return cuMemFree_v2(*address);
    case 5: return cuMemFreeAsync(*address, stream);
    default: return cuMemFreeAsync_ptsz(*address, stream);
  }
}

#endif
