// Kernels that sum along an axis. Matrices are [rows, width], and three axes are [outer, middle, inner].

// Where the middle axis starts, for one of the outer * inner places.
__device__ inline whole middle_start(whole place, whole middle, whole inner) {
    return place / inner * middle * inner + place % inner;
}

KERNEL sum_middle(const real* x, real* out, whole outer, whole middle, whole inner, whole lanes) {
    Column c(lanes);
    bool inside = c.number < outer * inner;
    real sum = 0;
    if (inside) {
        x += middle_start(c.number, middle, inner);
        for (whole b = c.turn; b < middle; b += c.turns) sum += x[b * inner];
    }
    sum = c.total(sum);
    if (inside && c.turn == 0) out[c.number] = sum;
}

KERNEL bias_grad(const real* g, const real* y, real* gx, real* gb, whole rows, whole width, whole lanes) {
    Column c(lanes);
    real sum = 0;
    for (whole row = c.turn; c.number < width && row < rows; row += c.turns) {
        whole i = row * width + c.number;
        real value = y[i] > 0 ? g[i] : 0;
        gx[i] = value;
        sum += value;
    }
    sum = c.total(sum);
    if (c.number < width && c.turn == 0) gb[c.number] = sum;
}

KERNEL softmax(const real* x, real* y, whole outer, whole middle, whole inner) {
    if (thread_number() >= outer * inner || middle == 0) return;
    whole start = middle_start(thread_number(), middle, inner), stop = start + middle * inner;
    real top = x[start], sum = 0;
    for (whole i = start; i < stop; i += inner) top = x[i] > top ? x[i] : top;
    for (whole i = start; i < stop; i += inner) sum += y[i] = exp(x[i] - top);
    for (whole i = start; i < stop; i += inner) y[i] /= sum;
}

KERNEL softmax_grad(const real* g, const real* y, real* out, whole outer, whole middle, whole inner) {
    if (thread_number() >= outer * inner) return;
    whole start = middle_start(thread_number(), middle, inner), stop = start + middle * inner;
    real sum = 0;
    for (whole i = start; i < stop; i += inner) sum += g[i] * y[i];
    for (whole i = start; i < stop; i += inner) out[i] = y[i] * (g[i] - sum);
}

// One block.
KERNEL loss(
    const real* logit, const real* label, const real* weight, real* gradient, double* total, whole rows, whole squared
) {
    double sum = 0;
    for (whole i = threadIdx.x; i < rows; i += THREADS) {
        double z = logit[i], y = label[i], value, slope;
        if (squared) {
            value = (z - y) * (z - y);
            slope = 2 * (z - y);
        } else {
            double small = exp(-fabs(z));
            value = (z > 0 ? z : 0) - z * y + log1p(small);
            slope = (z > 0 ? 1 : small) / (1 + small) - y;
        }
        sum += weight[i] * value;
        gradient[i] = weight[i] * slope;
    }
    sum = Column(1).total(sum);
    if (threadIdx.x == 0) *total = sum;
}

KERNEL record_loss(const double* total, const whole* position, double* meter) {
    if (thread_number() > 0) return;
    meter[0] += *total * position[3];
    if (!isfinite(*total) && meter[1] == 0) meter[1] = position[0];
}

// One part for each block.
KERNEL sum_squares(const real* x, double* parts, whole count) {
    double sum = 0;
    for (whole i = thread_number(); i < count; i += (whole)gridDim.x * THREADS) sum += (double)x[i] * x[i];
    sum = Column(1).total(sum);
    if (threadIdx.x == 0) parts[blockIdx.x] = sum;
}
