// Lets a C++ compiler build CUDA kernels. A block's threads are fibers, which take turns between barriers.

#include <math.h>
#include <setjmp.h>
#include <ucontext.h>

#include <functional>
#include <utility>

#define __global__
#define __device__
#define __launch_bounds__(threads)
#define __shared__ static

static struct { unsigned x; } threadIdx, blockIdx, gridDim;

namespace shim {

struct Fiber {
    jmp_buf place;
    bool started, at_barrier;
    alignas(16) char stack[32768];
};

static Fiber fibers[1024];
static jmp_buf scheduler;
static std::function<void()> body;

// Jumps, because swapcontext makes a system call each time.
__attribute__((noinline)) static void pause(bool at_barrier) {
    fibers[threadIdx.x].at_barrier = at_barrier;
    if (!_setjmp(fibers[threadIdx.x].place)) _longjmp(scheduler, 1);
}

static void serve() {
    for (;;) {
        body();
        pause(false);
    }
}

__attribute__((noinline)) static void resume(Fiber& fiber) {
    if (_setjmp(scheduler)) return;
    if (fiber.started) _longjmp(fiber.place, 1);
    fiber.started = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = fiber.stack;
    context.uc_stack.ss_size = sizeof fiber.stack;
    makecontext(&context, serve, 0);
    setcontext(&context);
}

// False if some threads of a block reach a barrier and others do not, which CUDA leaves undefined.
static bool run(unsigned blocks, unsigned threads, bool backward) {
    gridDim.x = blocks;
    for (unsigned block = 0; block < blocks; block++) {
        blockIdx.x = backward ? blocks - 1 - block : block;
        for (unsigned waiting = threads; waiting;) {
            waiting = 0;
            for (unsigned thread = 0; thread < threads; thread++) {
                threadIdx.x = backward ? threads - 1 - thread : thread;
                resume(fibers[threadIdx.x]);
                waiting += fibers[threadIdx.x].at_barrier;
            }
            if (waiting && waiting < threads) {
                for (unsigned thread = 0; thread < threads; thread++) fibers[thread].started = false;
                return false;
            }
        }
    }
    return true;
}

template <typename... Types, size_t... places>
void call(void (*kernel)(Types...), void** arguments, std::index_sequence<places...>) {
    kernel(*static_cast<Types*>(arguments[places])...);
}

// As in cuLaunchKernel, `arguments` has the address of each one.
template <typename... Types>
bool launch(void (*kernel)(Types...), void** arguments, unsigned blocks, unsigned threads, bool backward) {
    body = [=] { call(kernel, arguments, std::index_sequence_for<Types...>()); };
    return run(blocks, threads, backward);
}

template <typename... Types>
int size_of(void (*)(Types...), int place) {
    const int sizes[] = {sizeof(Types)...};
    return sizes[place];
}

}  // namespace shim

static void __syncthreads() { shim::pause(true); }

#define EXPORT(name)                                                                                  \
    extern "C" int launch_##name(void** arguments, unsigned blocks, unsigned threads, int backward) { \
        return shim::launch(name, arguments, blocks, threads, backward);                              \
    }                                                                                                 \
    extern "C" int size_in_##name(int place) { return shim::size_of(name, place); }
