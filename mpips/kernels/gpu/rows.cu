// Table rows lie end to end, and an index holds the places where they start.

KERNEL gather(const real* rows, const int* index, real* out, whole count, whole width) {
    whole i = thread_number();
    if (i < count * width) out[i] = rows[index[i / width] + i % width];
}

KERNEL pool(
    const real* rows, const int* index, const int* ends, const real* weights, real* out, whole runs, whole width
) {
    whole i = thread_number();
    if (i >= runs * width) return;
    whole run = i / width, column = i % width;
    real sum = 0;
    for (int use = run ? ends[run - 1] : 0; use < ends[run]; use++) sum += weights[use] * rows[index[use] + column];
    out[i] = sum;
}

// The gradients sort the uses of each row together, so that one thread adds them in the order that a CPU does.
// A key has the row's place in its upper half and the use's number in its lower half, so no two are equal.

template <typename T>
__device__ inline whole count_below(const T* sorted, whole count, whole limit) {
    whole low = 0;
    while (low < count) {
        whole middle = (low + count) / 2;
        if (sorted[middle] < limit) low = middle + 1;
        else count = middle;
    }
    return low;
}

// Leaves sorted runs of THREADS keys.
KERNEL sort_uses(const int* index, whole* keys, whole count) {
    __shared__ whole tile[THREADS];
    whole i = thread_number(), start = i - threadIdx.x;
    if (i < count) tile[threadIdx.x] = ((whole)index[i] << 32) | i;
    __syncthreads();
    if (i >= count) return;
    whole key = tile[threadIdx.x];
    int below = 0, others = count - start < THREADS ? (int)(count - start) : THREADS;
    for (int other = 0; other < others; other++) below += tile[other] < key;
    keys[start + below] = key;
}

// Merges each FAN_IN sorted runs of `run` keys into one.
KERNEL merge_uses(const whole* keys, whole* merged, whole count, whole run) {
    whole i = thread_number();
    if (i >= count) return;
    whole first = i - i % (run * FAN_IN), place = first;
    for (whole start = first; start < first + run * FAN_IN && start < count; start += run)
        place += count_below(keys + start, count - start < run ? count - start : run, keys[i]);
    merged[place] = keys[i];
}

// The threads of a row's first use add up all its uses, a column each.
template <typename Part>
__device__ inline void add_uses(const whole* keys, real* total, whole count, whole width, Part part) {
    if (thread_number() >= count * width) return;
    whole first = thread_number() / width, column = thread_number() % width, place = keys[first] >> 32;
    if (first > 0 && keys[first - 1] >> 32 == place) return;
    bool once = first + 1 == count || keys[first + 1] >> 32 != place;
    whole uses = once ? 1 : count_below(keys + first, count - first, (place + 1) << 32);
    real sum = total[place + column];
#pragma unroll 8
    for (whole at = first; at < first + uses; at++) sum += part(keys[at] & 0xFFFFFFFFll, column);
    total[place + column] = sum;
}

KERNEL gather_grad(const real* g, const whole* keys, real* total, whole count, whole width) {
    add_uses(keys, total, count, width, [=](whole use, whole column) { return g[use * width + column]; });
}

KERNEL pool_grad(
    const real* g, const whole* keys, const int* ends, const real* weights, real* total,
    whole count, whole runs, whole width
) {
    add_uses(keys, total, count, width, [=](whole use, whole column) {
        return weights[use] * g[count_below(ends, runs, use + 1) * width + column];
    });
}
