// Kernels with one thread for each entry of their output.

// A walk over up to three strided arrays of one shape. Strides count entries, and the innermost axis is first.
struct Walk {
    whole count, axes, sizes[AXES], strides[3][AXES];
};

template <typename Function>
__device__ inline void walk(const real* a, const real* b, real* out, const Walk& over, Function function) {
    whole rest = thread_number();
    if (rest >= over.count) return;
#pragma unroll
    for (int axis = 0; axis < AXES; axis++) {
        if (axis >= over.axes) break;
        whole outer = axis + 1 < over.axes ? rest / over.sizes[axis] : 0, at = rest - outer * over.sizes[axis];
        a += at * over.strides[0][axis];
        b += at * over.strides[1][axis];
        out += at * over.strides[2][axis];
        rest = outer;
    }
    *out = function(*a, *b);
}

#define ENTRYWISE(name, formula)                                              \
    KERNEL each_##name(const real* first, const real* second, real* out, Walk over) { \
        walk(first, second, out, over, [](real a, real b) -> real { return formula; }); \
    }

// Not fmax: NaN must stay NaN.
__device__ inline real rectified(real x) { return x < 0 ? 0 : x; }

ENTRYWISE(add, a + b)
ENTRYWISE(sub, a - b)
ENTRYWISE(mul, a * b)
ENTRYWISE(div, a / b)
ENTRYWISE(add_relu, rectified(a + b))

// These have one input, which is passed twice.
ENTRYWISE(copy, a)
ENTRYWISE(relu, rectified(a))
ENTRYWISE(sigmoid, 1 / (1 + exp(-a)))
ENTRYWISE(tanh, tanh(a))

// From the gradient a of the output b.
ENTRYWISE(relu_grad, a * (b > 0 ? 1 : 0))
ENTRYWISE(sigmoid_grad, a * (b * (1 - b)))
ENTRYWISE(tanh_grad, a * (1 - b * b))

// The same bits as `draw` in mix.py.
__device__ inline bits draw(bits key, bits counter) {
    bits x = key + (counter + 1) * 0x9E3779B97F4A7C15ull;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ull;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBull;
    return x ^ (x >> 31);
}

KERNEL dropout(const real* x, const whole* position, real* y, whole rows, whole width, whole key, double rate) {
    whole i = thread_number();
    if (i >= rows * width) return;
    bits drawn = draw(draw(key, position[1]), position[2] + i / width);
    unsigned h = (unsigned)drawn + (unsigned)(i % width) * 0x9E3779B9u;
    h = (h ^ (h >> 16)) * 0x85EBCA6Bu;
    h = (h ^ (h >> 13) ^ (unsigned)(drawn >> 32)) * 0xC2B2AE35u;
    y[i] = (h ^ (h >> 16)) >= (unsigned)(rate * 4294967296.0) ? x[i] * (real)(1 / (1 - rate)) : 0;
}

// The optimizers take the numbers of their twins in dense.py.

KERNEL sgd(real* w, const real* g, whole count, double lr, double scale, double l2) {
    whole i = thread_number();
    if (i < count) w[i] -= (real)lr * ((real)scale * g[i] + (real)l2 * w[i]);
}

KERNEL adagrad(real* w, const real* g, real* squares, whole count, double lr, double scale, double l2) {
    whole i = thread_number();
    if (i >= count) return;
    real gradient = (real)scale * g[i] + (real)l2 * w[i];
    squares[i] += gradient * gradient;
    w[i] -= (real)lr * gradient / (sqrt(squares[i]) + (real)1e-10);
}

KERNEL adam(
    real* w, const real* g, real* means, real* squares, whole count, double lr, double scale, double l2, double unbias
) {
    whole i = thread_number();
    if (i >= count) return;
    real gradient = (real)scale * g[i] + (real)l2 * w[i];
    real mean = means[i] + (real)(1 - 0.9) * (gradient - means[i]);
    real square = squares[i] + (real)(1 - 0.999) * (gradient * gradient - squares[i]);
    means[i] = fabs(mean) < (real)1e-30 ? 0 : mean;
    squares[i] = square < (real)1e-30 ? 0 : square;
    w[i] -= (real)lr * mean / (sqrt(square) * (real)unbias + (real)1e-8);
}

KERNEL blend_statistics(real* values, const real* totals, const real* counts, whole count) {
    whole i = thread_number();
    if (i < count && counts[i] > 0) values[i] += 0.1 * (totals[i] / counts[i] - values[i]);
}

KERNEL accumulate(real* total, const real* part, whole count) {
    whole i = thread_number();
    if (i < count) total[i] += part[i];
}
