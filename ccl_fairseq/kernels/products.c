/* A small model's matrix products in bf16, for processors with AVX-512 bf16. oneDNN multiplies as fast, but takes
   longer to set each call up than such a product takes. No result depends on the number of threads. */

#include <immintrin.h>
#include <math.h>
#include <omp.h>
#include <stdbool.h>

#define BF16
#include "real.h"

#define PANEL 32    /* rows of the left factor, or columns of the right one, that are packed together */
#define TILE_ROWS 8 /* times PANEL columns, these are 16 vectors of sums */
#define LEAST(a, b) ((a) < (b) ? (a) : (b))

/* The instruction multiplies two neighbours along the inner dimension at once. */
typedef uint32_t pair __attribute__((aligned(2), may_alias));

/* Copies `count` lines, `step` apart, of `inner` values, `inner_step` apart, to [pairs, PANEL]. The rest is zeros. */
static void pack(pair *restrict to, const real *from, int64_t count, int64_t step, int64_t inner, int64_t inner_step) {
    int64_t done = 0;
    if (count == PANEL && step == 1)
        for (; done + 1 < inner; done += 2) {
            const real *first = from + done * inner_step, *second = first + inner_step;
            __builtin_prefetch(first + 16 * inner_step), __builtin_prefetch(second + 16 * inner_step);
#pragma omp simd
            for (int i = 0; i < PANEL; i++) to[done / 2 * PANEL + i] = first[i] | (uint32_t)second[i] << 16;
        }
    else if (count == PANEL && inner_step == 1)
        for (; done + 1 < inner; done += 2)
            for (int i = 0; i < PANEL; i++) to[done / 2 * PANEL + i] = *(const pair *)(from + i * step + done);
    for (; done < inner; done += 2)
        for (int i = 0; i < PANEL; i++) {
            const real *at = from + i * step + done * inner_step;
            to[done / 2 * PANEL + i] = i >= count ? 0 : *at | (done + 1 < inner ? (uint32_t)at[inner_step] << 16 : 0);
        }
}

static inline __m512 widened(const real *values, __mmask16 wanted) {
    return (__m512)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(wanted, values)), 16);
}

/* One tile of the product, of which the first `rows` and the `wanted` columns are written. Inlined, for its steps. */
static inline __attribute__((always_inline)) void
multiply_tile(real *out, int64_t out_step, int64_t rows, __mmask32 wanted, const pair *left, int64_t row_step,
              int64_t pair_step, const pair *right, int64_t pairs, const real *bias) {
    __m512 sums[TILE_ROWS][2];
    for (int r = 0; r < TILE_ROWS; r++)
        for (int c = 0; c < 2; c++) sums[r][c] = bias ? widened(bias + 16 * c, wanted >> 16 * c) : _mm512_setzero_ps();
    for (int64_t k = 0; k < pairs; k++, left += pair_step, right += PANEL) {
        __m512bh columns[2] = {(__m512bh)_mm512_loadu_si512(right), (__m512bh)_mm512_loadu_si512(right + 16)};
        for (int r = 0; r < TILE_ROWS; r++) {
            __m512bh row = (__m512bh)_mm512_set1_epi32(left[r * row_step]);
            for (int c = 0; c < 2; c++) sums[r][c] = _mm512_dpbf16_ps(sums[r][c], row, columns[c]);
        }
    }
#pragma GCC unroll 8
    for (int r = 0; r < TILE_ROWS; r++) {
        __m512i rounded = (__m512i)_mm512_cvtne2ps_pbh(sums[r][1], sums[r][0]);
        if (r < rows) _mm512_mask_storeu_epi16(out + r * out_step, wanted, rounded);
    }
}

/* out [rows, columns] = left [rows, inner] x right [inner, columns] + bias, where the factors have any steps.
   `scratch` has room for a packed panel for each PANEL columns, and one more for each thread. */
void product(real *out, const real *left, const real *right, const real *bias, pair *scratch, int64_t rows,
             int64_t inner, int64_t columns, int64_t row_step, int64_t left_step, int64_t right_step,
             int64_t column_step, int64_t threads) {
    int64_t pairs = (inner + 1) / 2, panels = (columns + PANEL - 1) / PANEL, blocks = (rows + PANEL - 1) / PANEL;
    bool is_in_pairs = left_step == 1 && inner % 2 == 0 && row_step % 2 == 0;
#pragma omp parallel num_threads(threads)
    {
#pragma omp for
        for (int64_t at = 0; at < columns; at += PANEL)
            pack(scratch + at * pairs, right + at * column_step, LEAST(PANEL, columns - at), column_step, inner,
                 right_step);
        pair *own = scratch + (panels + omp_get_thread_num()) * PANEL * pairs;
        int64_t packed = -1; /* the first row in `own` */
#pragma omp for nowait
        for (int64_t task = 0; task < blocks * panels; task++) {
            int64_t first = task / panels * PANEL, count = LEAST(PANEL, rows - first), at = task % panels * PANEL;
            bool as_it_is = is_in_pairs && count % TILE_ROWS == 0;
            if (!as_it_is && packed != first)
                pack(own, left + (packed = first) * row_step, count, row_step, inner, left_step);
            __mmask32 wanted = ~0u >> (PANEL - LEAST(PANEL, columns - at));
            const real *its_bias = bias ? bias + at : 0;
            const pair *panel = scratch + at * pairs;
            for (int64_t r = 0; r < count; r += TILE_ROWS) {
                real *to = out + (first + r) * columns + at;
                const pair *in_place = (const pair *)(left + (first + r) * row_step);
                if (as_it_is)
                    multiply_tile(to, columns, TILE_ROWS, wanted, in_place, row_step / 2, 1, panel, pairs, its_bias);
                else
                    multiply_tile(to, columns, count - r, wanted, own + r, 1, PANEL, panel, pairs, its_bias);
            }
        }
    }
}

/* Copies a matrix [rows, columns], or writes its transpose. */
static void copy(real *restrict to, const real *from, int64_t rows, int64_t columns, bool transposes) {
    if (!transposes) memcpy(to, from, rows * columns * sizeof *to);
    for (int64_t column = 0; transposes && column < columns; column++)
        for (int64_t row = 0; row < rows; row++) to[column * rows + row] = from[row * columns + column];
}

/* muon.py's `orthogonalised`, in place. A thread takes a whole matrix, which then stays in its cache for all rounds.
   `scratch` has `room` values for each thread: four times a matrix with 64 more rows and columns is enough. */
void orthogonalise(int64_t threads, float *matrices, real *scratch, int64_t room, int64_t count, int64_t rows,
                   int64_t columns, int64_t rounds, double a, double b, double c) {
    /* A wide matrix is worked on as its transpose. */
    int64_t size = rows * columns, width = LEAST(rows, columns), height = size / width;
#pragma omp parallel for num_threads(threads)
    for (int64_t number = 0; number < count; number++) {
        float *matrix = matrices + number * size, squares = 0;
        real *x = scratch + omp_get_thread_num() * room, *next = x + size, *gram = next + size;
        pair *panels = (pair *)(gram + size);
#pragma omp simd reduction(+ : squares)
        for (int64_t i = 0; i < size; i++) squares += matrix[i] * matrix[i];
        float scale = squares < 1e-14f ? 1e7f : 1 / sqrtf(squares);
        for (int64_t i = 0; i < size; i++) next[i] = store(matrix[i] * scale);
        copy(x, next, rows, columns, rows < columns);
        for (int64_t round = 0; round < rounds; round++) {
            product(gram, x, x, 0, panels, width, height, width, 1, width, width, 1, 1);
            product(next, gram, gram, 0, panels, width, width, width, width, 1, width, 1, 1);
            for (int64_t i = 0; i < width * width; i++)
                gram[i] = store((float)b * load(gram[i]) + (float)c * load(next[i]));
            for (int64_t i = 0; i < width * width; i += width + 1) gram[i] = store(load(gram[i]) + (float)a);
            product(next, x, gram, 0, panels, height, width, width, width, 1, width, 1, 1);
            real *spare = x;
            x = next, next = spare;
        }
        copy(next, x, height, width, rows < columns);
        for (int64_t i = 0; i < size; i++) matrix[i] = load(next[i]);
    }
}
