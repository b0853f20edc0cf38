/* What lies between a Transformer's matrix products. No result depends on the number of threads. */

#include <math.h>
#include <stdbool.h>

#include "exp.h"
#include "real.h"

/* ---- total = residual + dropout(update + bias), and normed = norm(total), a row at a time ---- */

#define DRAWS 256 /* at a time, so that they are compared as vectors */

/* dropout.py's mask of `count` elements. It goes on from a state of numpy's SFC64 generator as numpy would. */
void draw_mask(int64_t threads, const uint64_t *state, uint8_t *restrict kept, int64_t count, int64_t threshold) {
    uint64_t a = state[0], b = state[1], c = state[2], counter = state[3];
    union { uint64_t drawn[DRAWS]; uint32_t halves[2 * DRAWS]; } bits;
    for (; count > 0; count -= 2 * DRAWS, kept += 2 * DRAWS) {
        for (int i = 0; i < DRAWS; i++) {
            uint64_t drawn = bits.drawn[i] = a + b + counter++;
            a = b ^ b >> 11, b = c + (c << 3), c = (c << 24 | c >> 40) + drawn;
        }
        int length = count < 2 * DRAWS ? count : 2 * DRAWS;
        for (int i = 0; i < length; i++) kept[i] = bits.halves[i] >= (uint32_t)threshold;
    }
}

/* Multiplies a row by row `place` of the mask. With no mask there is no dropout. */
static inline void drop(float *restrict row, const uint8_t *restrict kept, int64_t place, float scale, int64_t width) {
    if (!kept) return;
    for (int64_t i = 0; i < width; i++) row[i] *= kept[place * width + i] * scale;
}

/* The bias, the residual and the norm may each be absent. `moments` [rows, 2] gets the mean and the inverse spread. */
void add_norm(int64_t threads, const real *update, const real *bias, const real *residual, const real *gain,
              const real *shift, real *restrict total, real *restrict normed, float *moments, const uint8_t *kept,
              const int64_t *places, double scale, int64_t rows, int64_t width, double epsilon) {
#pragma omp parallel for num_threads(threads)
    for (int64_t row = 0; row < rows; row++) {
        float sum[width], mean = 0, variance = 0;
        int64_t at = row * width;
        for (int64_t i = 0; i < width; i++) sum[i] = load(update[at + i]);
        if (bias)
            for (int64_t i = 0; i < width; i++) sum[i] += load(bias[i]);
        drop(sum, kept, places[row], scale, width);
        if (residual)
            for (int64_t i = 0; i < width; i++) sum[i] += load(residual[at + i]);
#pragma omp simd reduction(+ : mean)
        for (int64_t i = 0; i < width; i++) mean += sum[i] = load(total[at + i] = store(sum[i]));
        if (!gain) continue;
        moments[2 * row] = mean /= width;
#pragma omp simd reduction(+ : variance)
        for (int64_t i = 0; i < width; i++) variance += (sum[i] - mean) * (sum[i] - mean);
        float inverse = moments[2 * row + 1] = 1 / sqrtf(variance / width + (float)epsilon);
#pragma omp simd
        for (int64_t i = 0; i < width; i++)
            normed[at + i] = store((sum[i] - mean) * inverse * load(gain[i]) + load(shift[i]));
    }
}

/* Either given gradient may be absent. `partial` [blocks, 3, width] is room for each block of rows' own sums. */
void add_norm_backward(int64_t threads, const real *grad_total, const real *grad_normed, const real *total,
                       const float *moments, const real *gain, real *restrict grad_update, real *restrict grad_residual,
                       real *grad_bias, real *grad_gain, real *grad_shift, float *partial, const uint8_t *kept,
                       const int64_t *places, double scale, int64_t rows, int64_t width, int64_t block) {
#pragma omp parallel for num_threads(threads)
    for (int64_t start = 0; start < rows; start += block) {
        float *restrict of_bias = memset(partial + start / block * 3 * width, 0, 3 * width * sizeof *partial);
        float *restrict of_gain = of_bias + width, *restrict of_shift = of_gain + width;
        for (int64_t row = start; row < start + block && row < rows; row++) {
            float g[width], x[width], mean = 0, along = 0;
            int64_t at = row * width;
            if (grad_normed) {
                float centre = moments[2 * row], inverse = moments[2 * row + 1];
#pragma omp simd reduction(+ : mean, along)
                for (int64_t i = 0; i < width; i++) {
                    g[i] = load(grad_normed[at + i]), x[i] = (load(total[at + i]) - centre) * inverse;
                    of_gain[i] += g[i] * x[i], of_shift[i] += g[i];
                    g[i] *= load(gain[i]), mean += g[i], along += g[i] * x[i];
                }
                mean /= width, along /= width;
                for (int64_t i = 0; i < width; i++) g[i] = (g[i] - mean - x[i] * along) * inverse;
            } else
                memset(g, 0, sizeof g);
            if (grad_total)
                for (int64_t i = 0; i < width; i++) g[i] += load(grad_total[at + i]);
            for (int64_t i = 0; i < width; i++) grad_residual[at + i] = store(g[i]);
            drop(g, kept, places[row], scale, width);
#pragma omp simd
            for (int64_t i = 0; i < width; i++) grad_update[at + i] = store(g[i]), of_bias[i] += g[i];
        }
    }
    float sums[3 * width];
    memset(sums, 0, sizeof sums);
    for (int64_t start = 0; start < rows; start += block, partial += 3 * width)
        for (int64_t i = 0; i < 3 * width; i++) sums[i] += partial[i];
    for (int64_t i = 0; i < width; i++) {
        grad_bias[i] = store(sums[i]);
        grad_gain[i] = store(sums[width + i]), grad_shift[i] = store(sums[2 * width + i]);
    }
}

/* ---- Attention, for one head of one sentence at a time. Its matrices are padded with zeros to whole tiles. ---- */

#ifdef __AVX512F__
#define LANES 16
#elif defined __AVX__
#define LANES 8
#else
#define LANES 4
#endif
#define TILE_ROWS 4
#define TILE 16
#define WHOLE(size, tile) (((size) + (tile) - 1) / (tile) * (tile))
typedef float lanes __attribute__((vector_size(4 * LANES), aligned(4)));

/* TILE_ROWS rows and `vectors` vectors of a product. Inlined, so that its sums stay in registers. */
static inline __attribute__((always_inline)) void
multiply_tile(float *restrict out, const float *left, int64_t row_step, int64_t inner_step, const float *right,
              int64_t inner, int64_t columns, int vectors) {
    lanes sums[TILE_ROWS][2 * TILE / LANES] = {{{0}}};
    for (int64_t k = 0; k < inner; k++)
        for (int r = 0; r < TILE_ROWS; r++)
            for (int c = 0; c < vectors; c++)
                sums[r][c] += left[r * row_step + k * inner_step] * *(const lanes *)(right + k * columns + c * LANES);
    for (int r = 0; r < TILE_ROWS; r++)
        for (int c = 0; c < vectors; c++) *(lanes *)(out + r * columns + c * LANES) = sums[r][c];
}

/* out [rows, columns] = left [rows, inner] x right [inner, columns]. Left has any strides, so it may be transposed. */
static void multiply(float *restrict out, const float *left, int64_t row_step, int64_t inner_step, const float *right,
                     int64_t rows, int64_t inner, int64_t columns) {
    for (int64_t row = 0; row < rows; row += TILE_ROWS, out += TILE_ROWS * columns, left += TILE_ROWS * row_step) {
        int64_t at = 0;
        /* Where a tile is one vector wide, it has too few sums to keep the processor busy. */
        for (; LANES == TILE && at + 2 * TILE <= columns; at += 2 * TILE)
            multiply_tile(out + at, left, row_step, inner_step, right + at, inner, columns, 2);
        for (; at < columns; at += TILE)
            multiply_tile(out + at, left, row_step, inner_step, right + at, inner, columns, TILE / LANES);
    }
}

/* Loops of this fixed length become a few vector instructions, with no remainder to handle. */
#define EACH_OF_TILE(i) _Pragma("omp simd") for (int i = 0; i < TILE; i++)

static void read_rows(float *restrict to, const real *from, int64_t step, int64_t rows, int64_t size) {
    int64_t wide = WHOLE(size, TILE), whole = size / TILE * TILE;
    for (int64_t row = 0; row < rows; row++, from += step, to += wide) {
        __builtin_prefetch(from + size); /* the next head's */
        for (int64_t at = 0; at < whole; at += TILE) EACH_OF_TILE(i) to[at + i] = load(from[at + i]);
        for (int64_t i = whole; i < wide; i++) to[i] = i < size ? load(from[i]) : 0;
    }
    memset(to, 0, (WHOLE(rows, TILE_ROWS) - rows) * wide * sizeof *to);
}

static void write_rows(real *restrict to, int64_t step, const float *from, int64_t rows, int64_t size) {
    int64_t wide = WHOLE(size, TILE), whole = size / TILE * TILE;
    for (int64_t row = 0; row < rows; row++, from += wide, to += step) {
        for (int64_t at = 0; at < whole; at += TILE) EACH_OF_TILE(i) to[at + i] = store(from[at + i]);
        for (int64_t i = whole; i < size; i++) to[i] = store(from[i]);
    }
}

/* Of what read_rows gave. */
static void transpose(float *restrict to, const float *from, int64_t rows, int64_t size) {
    int64_t wide = WHOLE(size, TILE), span = WHOLE(rows, TILE);
    memset(to, 0, size * span * sizeof *to);
    for (int64_t row = 0; row < rows; row += TILE_ROWS)
        for (int64_t i = 0; i < size; i++)
            for (int r = 0; r < TILE_ROWS; r++) to[i * span + row + r] = from[(row + r) * wide + i];
}

/* Down each column of scores [keys, span], so that a vector holds several queries and nothing is summed across one. */
static void softmax(float *scores, int keys, int span, bool causal, float scale) {
    for (int first = 0; first < span; first += TILE) {
        float largest[TILE], total[TILE] = {0};
        int last_seen = causal ? first : keys; /* by the tile's first query */
        EACH_OF_TILE(i) largest[i] = -INFINITY;
        for (int key = 0; key < keys; key++) {
            float *s = scores + key * span + first;
            EACH_OF_TILE(i) largest[i] = (key <= last_seen + i) & (s[i] > largest[i]) ? s[i] : largest[i];
        }
        for (int key = 0; key < keys; key++) {
            float *s = scores + key * span + first;
            EACH_OF_TILE(i) {
                float power = exp_of_negative((s[i] - largest[i]) * scale);
                total[i] += s[i] = key <= last_seen + i ? power : 0;
            }
        }
        EACH_OF_TILE(i) total[i] = 1 / total[i];
        for (int key = 0; key < keys; key++) EACH_OF_TILE(i) scores[key * span + first + i] *= total[i];
    }
}

/* Turns the gradient of the probabilities after dropout into that of the scores. */
static void softmax_backward(float *grad, const float *p, const float *dropped, int keys, int span, float scale) {
    for (int first = 0; first < span; first += TILE) {
        float total[TILE] = {0};
        for (int at = first; at < keys * span; at += span) EACH_OF_TILE(i) total[i] += grad[at + i] *= dropped[at + i];
        for (int at = first; at < keys * span; at += span)
            EACH_OF_TILE(i) grad[at + i] = (grad[at + i] - p[at + i] * total[i]) * scale;
    }
}

typedef struct {
    const real *queries, *keys, *values; /* a row for each token, with the heads side by side */
    real *out;                           /* in the backward pass, its gradient */
    real *grad_queries, *grad_keys, *grad_values; /* none in the forward pass */
    const int64_t *query_starts, *key_starts;     /* each sentence's first row, and then the last one's end */
    const int64_t *query_positions, *key_positions; /* each row's, in the padded batch */
    const float *noise; /* dropout's factors [sentences, heads, query_width, key_width], or none */
    int64_t query_step, key_step, query_width, key_width, heads, size, causal;
} Attention;

/* `p` [keys, queries], in whole tiles, is the probabilities, which the forward pass leaves for the backward pass. */
static void one_head(const Attention *a, int64_t sentence, int64_t head, float *p, float *scratch) {
    int64_t first = a->query_starts[sentence], n = a->query_starts[sentence + 1] - first;
    int64_t first_key = a->key_starts[sentence], m = a->key_starts[sentence + 1] - first_key;
    int64_t size = a->size, wide = WHOLE(size, TILE), span = WHOLE(n, TILE), out_step = a->heads * size;
    int64_t at = first * a->query_step + head * size, at_key = first_key * a->key_step + head * size;
    int64_t block = WHOLE(n > m ? n : m, TILE) * wide, square = WHOLE(m, TILE_ROWS) * span;
    float *q = scratch, *k = q + block, *v = k + block, *g = v + block, *turned = g + block, *result = turned + block;
    float *dropped = result + block, *ds = dropped + square, scale = 1 / sqrtf(size);
    real *out = a->out + first * out_step + head * size;

    read_rows(q, a->queries + at, a->query_step, n, size);
    read_rows(k, a->keys + at_key, a->key_step, m, size);
    read_rows(v, a->values + at_key, a->key_step, m, size);
    if (!a->grad_queries) {
        transpose(turned, q, n, size);
        multiply(p, k, wide, 1, turned, m, size, span);
        softmax(p, m, span, a->causal, scale);
    }
    if (a->noise) {
        memset(dropped, 0, square * sizeof *dropped);
        for (int64_t i = 0; i < n; i++) {
            int64_t row = (sentence * a->heads + head) * a->query_width + a->query_positions[first + i];
            for (int64_t j = 0; j < m; j++)
                dropped[j * span + i] = p[j * span + i] * a->noise[row * a->key_width + a->key_positions[first_key + j]];
        }
    } else
        dropped = p;
    if (!a->grad_queries) {
        multiply(result, dropped, 1, span, v, n, m, wide);
        write_rows(out, out_step, result, n, size);
        return;
    }

    read_rows(g, out, out_step, n, size);
    multiply(result, dropped, span, 1, g, m, n, wide);
    write_rows(a->grad_values + at_key, a->key_step, result, m, size);
    transpose(turned, g, n, size);
    multiply(ds, v, wide, 1, turned, m, size, span);
    softmax_backward(ds, p, dropped, m, span, scale);
    multiply(result, ds, span, 1, q, m, n, wide);
    write_rows(a->grad_keys + at_key, a->key_step, result, m, size);
    multiply(result, ds, 1, span, k, n, m, wide);
    write_rows(a->grad_queries + at, a->query_step, result, n, size);
}

static void zero_filler(real *matrix, int64_t tokens, int64_t rows, int64_t width) {
    if (matrix) memset(matrix + tokens * width, 0, (rows - tokens) * width * sizeof *matrix);
}

/* The backward pass if there is a `grad_own`. `scratch` has `room` values for each thread. */
void attend(int64_t threads, const real *own, const real *other, real *out, real *grad_own, real *grad_other,
            const int64_t *query_starts, const int64_t *query_positions, int64_t query_rows, int64_t query_width,
            const int64_t *key_starts, const int64_t *key_positions, int64_t key_rows, int64_t key_width,
            const float *noise, float *probabilities, float *scratch, int64_t room, int64_t sentences, int64_t heads,
            int64_t size, int64_t causal) {
    int64_t width = heads * size, query_step = other ? width : 3 * width, key_step = other ? 2 * width : 3 * width;
    const real *keys = other ? other : own + width;
    real *grad_keys = other || !grad_own ? grad_other : grad_own + width;
    Attention a = {own, keys, keys + width, out, grad_own, grad_keys, grad_keys ? grad_keys + width : 0,
                   query_starts, key_starts, query_positions, key_positions, noise,
                   query_step, key_step, query_width, key_width, heads, size, causal};
    zero_filler(grad_own ? grad_own : out, query_starts[sentences], query_rows, grad_own ? query_step : width);
    zero_filler(grad_other, key_starts[sentences], key_rows, key_step);
#pragma omp parallel for num_threads(threads)
    for (int64_t thread = 0; thread < threads; thread++) {
        float *p = probabilities;
        for (int64_t sentence = 0; sentence < sentences; sentence++) {
            /* A thread takes the rows that it has in the products. */
            bool is_own = query_starts[sentence] * threads / (query_rows + 1) == thread;
            int64_t square = WHOLE(key_starts[sentence + 1] - key_starts[sentence], TILE_ROWS) *
                             WHOLE(query_starts[sentence + 1] - query_starts[sentence], TILE);
            for (int64_t head = 0; head < heads; head++, p += square)
                if (is_own) one_head(&a, sentence, head, p, scratch + thread * room);
        }
    }
}
