// What all kernels share. `real`, THREADS, AXES and FAN_IN come from source.py.
//
// A kernel is launched as a row of blocks of THREADS threads, and its scalars are `whole` or `double`.
// No sum depends on the order in which threads run, so every result is repeatable.

typedef long long whole;
typedef unsigned long long bits;

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)

__device__ inline whole thread_number() { return (whole)blockIdx.x * THREADS + threadIdx.x; }

// A block that sums down `lanes` columns at once. A column's threads take turns at its entries.
struct Column {
    whole number;
    int turn, turns, lanes;

    __device__ explicit Column(whole per_block) {
        lanes = (int)per_block;
        number = (whole)blockIdx.x * lanes + threadIdx.x % lanes;
        turn = threadIdx.x / lanes;
        turns = THREADS / lanes;
    }

    // The sum over the column's threads, in a fixed tree. All threads of the block must call it.
    template <typename T>
    __device__ T total(T part) const {
        __shared__ T parts[THREADS];
        parts[threadIdx.x] = part;
        __syncthreads();
        for (int half = THREADS / 2; half >= lanes; half /= 2) {
            if ((int)threadIdx.x < half) parts[threadIdx.x] += parts[threadIdx.x + half];
            __syncthreads();
        }
        T sum = parts[threadIdx.x % lanes];
        __syncthreads();  // The next call overwrites `parts`.
        return sum;
    }
};
