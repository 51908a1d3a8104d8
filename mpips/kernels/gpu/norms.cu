// Batch norm. Matrices are [rows, width].

__device__ inline real inverse_root(real variance) { return 1 / sqrt(variance + NORM_EPSILON); }

KERNEL batch_norm(
    const real* x, const real* scale, const real* shift, const real* mean, const real* variance, real* y,
    whole rows, whole width
) {
    whole i = thread_number();
    if (i >= rows * width) return;
    whole c = i % width;
    y[i] = (x[i] - mean[c]) * inverse_root(variance[c]) * scale[c] + shift[c];
}

// One column of the group of rows that begins at `first`. Its entries lie `width` apart, from `start` to `stop`.
struct Group {
    whole rows, start, stop;
    real mean, variance, inverse;

    __device__ Group(const real* x, whole first, whole column, whole all_rows, whole width, whole group_rows) {
        rows = all_rows - first < group_rows ? all_rows - first : group_rows;
        start = first * width + column;
        stop = start + rows * width;
        mean = variance = 0;
        for (whole i = start; i < stop; i += width) mean += x[i];
        mean /= rows;
        for (whole i = start; i < stop; i += width) variance += (x[i] - mean) * (x[i] - mean);
        variance /= rows;
        inverse = inverse_root(variance);
    }
};

KERNEL group_norm(
    const real* x, const real* scale, const real* shift, real* y, real* means, real* variances, real* counts,
    whole rows, whole width, whole group_rows, whole lanes
) {
    Column c(lanes);
    real mean = 0, variance = 0, count = 0;
    for (whole first = c.turn * group_rows; c.number < width && first < rows; first += c.turns * group_rows) {
        Group group(x, first, c.number, rows, width, group_rows);
        for (whole i = group.start; i < group.stop; i += width)
            y[i] = (x[i] - group.mean) * group.inverse * scale[c.number] + shift[c.number];
        if (group.rows == 1) continue;
        mean += group.rows * group.mean;
        variance += group.rows * group.variance * ((real)group.rows / (group.rows - 1));
        count += group.rows;
    }
    mean = c.total(mean);
    variance = c.total(variance);
    count = c.total(count);
    if (c.number >= width || c.turn > 0) return;
    means[c.number] = mean;
    variances[c.number] = variance;
    counts[c.number] = count;
}

KERNEL group_norm_grad(
    const real* g, const real* x, const real* scale, real* gx, real* gscale, real* gshift,
    whole rows, whole width, whole group_rows, whole lanes
) {
    Column c(lanes);
    real all_along = 0, all_total = 0;
    for (whole first = c.turn * group_rows; c.number < width && first < rows; first += c.turns * group_rows) {
        Group group(x, first, c.number, rows, width, group_rows);
        real along = 0, total = 0;
        for (whole i = group.start; i < group.stop; i += width) {
            along += g[i] * (x[i] - group.mean) * group.inverse;
            total += g[i];
        }
        all_along += along;
        all_total += total;
        along *= group.inverse / group.rows;
        total /= group.rows;
        for (whole i = group.start; i < group.stop; i += width)
            gx[i] = (g[i] - total - (x[i] - group.mean) * along) * (group.inverse * scale[c.number]);
    }
    all_along = c.total(all_along);
    all_total = c.total(all_total);
    if (c.number >= width || c.turn > 0) return;
    gscale[c.number] = all_along;
    gshift[c.number] = all_total;
}
