/* A small model's matrix products: in fp32, or in bf16 with AVX-512's instructions for it. oneDNN multiplies as fast,
   but takes about as long again to set such a product up, and its threads do not keep to their own tokens. */

#include <math.h>
#include <omp.h>
#include <stdbool.h>
#include <stdlib.h>

#include "real.h"

#ifdef __AVX512F__
#define LANES 16
#define TILE_ROWS 8 /* times two vectors of sums, these fill half of the registers */
#else
#define LANES 8
#define TILE_ROWS 4
#endif
#define PANEL (2 * LANES) /* rows of the left factor, or columns of the right one, that are packed together */
#define FEWEST_TOKENS 160 /* of a thread that packs a right factor for itself alone */
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
/* Or gcc would load each vector again for every row of a tile, which takes a third longer. */
#define KEEP_IN_REGISTERS(two) __asm__("" : "+v"(two[0]), "+v"(two[1]))
#define INLINED static inline __attribute__((always_inline))

/* A `cell` is what one lane multiplies at a time: DEPTH neighbours along the inner dimension. `multiply_tile` writes
   the first `rows` and `columns` of a tile of the product of `cells` cells, added to any `start`. */
#ifdef BF16
#include <immintrin.h>

typedef uint32_t cell __attribute__((aligned(2), may_alias));
#define DEPTH 2
#define CELL(first, second) ((first) | (uint32_t)(second) << 16)
#define MOST_CELLS INT32_MAX /* all at once, or their sums would be rounded on the way */

INLINED void multiply_tile(real *out, int64_t out_step, int64_t rows, int64_t columns, const cell *left,
                           int64_t row_step, int64_t cell_step, const cell *right, int64_t cells, const real *start,
                           int64_t start_step) {
    __mmask32 wanted = ~0u >> (PANEL - columns);
    __m512 sums[TILE_ROWS][2];
    for (int c = 0; c < 2; c++) { /* `start` can only be a bias here */
        __m256i bias = start ? _mm256_maskz_loadu_epi16(wanted >> LANES * c, start + LANES * c) : (__m256i){0};
        for (int r = 0; r < TILE_ROWS; r++) sums[r][c] = (__m512)_mm512_slli_epi32(_mm512_cvtepu16_epi32(bias), 16);
    }
    for (int64_t k = 0; k < cells; k++, left += cell_step, right += PANEL) {
        __m512bh loaded[2] = {(__m512bh)_mm512_loadu_si512(right), (__m512bh)_mm512_loadu_si512(right + LANES)};
        KEEP_IN_REGISTERS(loaded);
        for (int r = 0; r < TILE_ROWS; r++)
            for (int c = 0; c < 2; c++)
                sums[r][c] = _mm512_dpbf16_ps(sums[r][c], (__m512bh)_mm512_set1_epi32(left[r * row_step]), loaded[c]);
    }
#pragma GCC unroll 8
    for (int r = 0; r < TILE_ROWS; r++) {
        __m512i rounded = (__m512i)_mm512_cvtne2ps_pbh(sums[r][1], sums[r][0]);
        if (r < rows) _mm512_mask_storeu_epi16(out + r * out_step, wanted, rounded);
    }
}
#else
typedef float cell;
typedef float lanes __attribute__((vector_size(4 * LANES), aligned(4)));
#define DEPTH 1
#define CELL(first, second) (first)
#define MOST_CELLS 128 /* so that both panels stay in the first cache */

INLINED void multiply_tile(real *out, int64_t out_step, int64_t rows, int64_t columns, const cell *left,
                           int64_t row_step, int64_t cell_step, const cell *right, int64_t cells, const real *start,
                           int64_t start_step) {
    lanes sums[TILE_ROWS][2] = {{{0}}};
    for (int r = 0; r < TILE_ROWS; r++) __builtin_prefetch(out + r * out_step + 2 * PANEL, 1); /* a later tile's */
    for (int64_t k = 0; k < cells; k++, left += cell_step, right += PANEL) {
        lanes loaded[2] = {*(const lanes *)right, *(const lanes *)(right + LANES)};
        KEEP_IN_REGISTERS(loaded);
        for (int r = 0; r < TILE_ROWS; r++)
            for (int c = 0; c < 2; c++) sums[r][c] += left[r * row_step] * loaded[c];
    }
#pragma GCC unroll 8
    for (int r = 0; r < TILE_ROWS; r++, out += out_step) {
        lanes row[2] = {sums[r][0], sums[r][1]};
        const real *own = start ? start + r * start_step : 0;
        if (r < rows && columns == PANEL)
            for (int c = 0; c < 2; c++) ((lanes *)out)[c] = own ? sums[r][c] + ((const lanes *)own)[c] : sums[r][c];
        else if (r < rows)
            for (int i = 0; i < columns; i++) out[i] = ((float *)row)[i] + (own ? own[i] : 0);
    }
}
#endif

/* Copies `count` lines, `step` apart, of `inner` values, `inner_step` apart, to [cells, PANEL]. The rest is zeros. */
static void pack(cell *restrict to, const real *from, int64_t count, int64_t step, int64_t inner, int64_t inner_step) {
    for (int64_t done = 0; done < inner; done += DEPTH, to += PANEL, from += DEPTH * inner_step) {
        bool is_whole = count == PANEL && done + DEPTH <= inner;
        if (is_whole && step == 1) {
            for (int i = 0; i < DEPTH; i++) __builtin_prefetch(from + (16 + i) * inner_step);
#pragma omp simd
            for (int i = 0; i < PANEL; i++) to[i] = CELL(from[i], from[i + inner_step]);
        } else if (is_whole && inner_step == 1)
            for (int i = 0; i < PANEL; i++) to[i] = *(const cell *)(from + i * step);
        else
            for (int i = 0; i < PANEL; i++)
                to[i] = i < count ? CELL(from[i * step], done + 1 < inner ? from[i * step + inner_step] : 0) : 0;
    }
}

/* `product`, with the threads sharing one packed right factor. `scratch` is for that, and a panel for each thread. */
static void multiply(real *out, const real *left, const real *right, const real *bias, cell *scratch, int64_t rows,
                     int64_t inner, int64_t columns, int64_t row_step, int64_t left_step, int64_t right_step,
                     int64_t column_step, int64_t threads) {
    int64_t cells = (inner + DEPTH - 1) / DEPTH, panels = (columns + PANEL - 1) / PANEL;
    bool is_in_cells = left_step == 1 && inner % DEPTH == 0 && row_step % DEPTH == 0;
#pragma omp parallel num_threads(threads)
    {
#pragma omp for
        for (int64_t at = 0; at < columns; at += PANEL)
            pack(scratch + at * cells, right + at * column_step, LEAST(PANEL, columns - at), column_step, inner,
                 right_step);
        cell *own = scratch + (panels + omp_get_thread_num()) * PANEL * cells;
        int64_t packed = -1; /* the first row in `own` */
#pragma omp for nowait
        for (int64_t task = 0; task < (rows + PANEL - 1) / PANEL * panels; task++) {
            int64_t first = task / panels * PANEL, count = LEAST(PANEL, rows - first), at = task % panels * PANEL;
            bool as_it_is = is_in_cells && count % TILE_ROWS == 0;
            if (!as_it_is && packed != first)
                pack(own, left + (packed = first) * row_step, count, row_step, inner, left_step);
            for (int64_t k = 0; k == 0 || k < cells; k += MOST_CELLS)
                for (int64_t r = 0; r < count; r += TILE_ROWS) {
                    int64_t width = LEAST(PANEL, columns - at), depth = LEAST(MOST_CELLS, cells - k);
                    real *to = out + (first + r) * columns + at;
                    const real *start = k ? to : bias ? bias + at : 0;
                    const cell *panel = scratch + at * cells + k * PANEL;
                    if (as_it_is)
                        multiply_tile(to, columns, TILE_ROWS, width, (const cell *)(left + (first + r) * row_step) + k,
                                      row_step / DEPTH, 1, panel, depth, start, k ? columns : 0);
                    else
                        multiply_tile(to, columns, count - r, width, own + k * PANEL + r, 1, PANEL, panel, depth, start,
                                      k ? columns : 0);
                }
        }
    }
}

/* Returns this thread's own memory, which lasts from call to call and so stays in its cache, or null. */
static void *own_memory(size_t bytes) {
    static _Thread_local void *memory;
    static _Thread_local size_t size;
    if (bytes > size) {
        free(memory);
        memory = aligned_alloc(64, size = (bytes | 63) + 1);
        size *= memory != 0;
    }
    return memory;
}

static size_t bytes_of_panels(int64_t inner, int64_t columns, int64_t threads) {
    return (inner / DEPTH + 1) * ((columns + PANEL - 1) / PANEL + threads) * PANEL * sizeof(cell);
}

/* out [rows, columns] = left [rows, inner] x right [inner, columns] + bias, where the factors have any steps.
   Returns whether there was the memory for it.

   Two cores may share no cache, so each thread keeps to its own tokens where it has enough. They are the rows or, in
   a weight's gradient, whose left factor is transposed, the inner dimension. Then the threads' results are added. */
int product(real *out, const real *left, const real *right, const real *bias, int64_t rows, int64_t inner,
             int64_t columns, int64_t row_step, int64_t left_step, int64_t right_step, int64_t column_step,
             int64_t threads) {
    bool is_summed = left_step != 1, has_memory = true;
    int64_t tokens = is_summed ? inner : rows, size = rows * columns;
    if (threads == 1 || tokens < FEWEST_TOKENS * threads || (is_summed && size > 1 << 20)) {
        cell *scratch = own_memory(bytes_of_panels(inner, columns, threads));
        if (scratch)
            multiply(out, left, right, bias, scratch, rows, inner, columns, row_step, left_step, right_step,
                     column_step, threads);
        return scratch != 0;
    }
    real *parts[threads];
#pragma omp parallel num_threads(threads)
    {
        int64_t thread = omp_get_thread_num(), team = omp_get_num_threads(), tiles = tokens / TILE_ROWS;
        int64_t first = tiles * thread / team * TILE_ROWS;
        int64_t count = (thread == team - 1 ? tokens : tiles * (thread + 1) / team * TILE_ROWS) - first;
        size_t bytes = bytes_of_panels(is_summed ? count : inner, columns, 1);
        cell *scratch = own_memory(bytes + is_summed * size * sizeof *out);
        if (!scratch)
            has_memory = false;
        else if (is_summed)
            multiply(parts[thread] = (real *)scratch + bytes / sizeof *out, left + first * left_step,
                     right + first * right_step, thread ? 0 : bias, scratch, rows, count, columns, row_step, left_step,
                     right_step, column_step, 1);
        else
            multiply(out + first * columns, left + first * row_step, right, bias, scratch, count, inner, columns,
                     row_step, left_step, right_step, column_step, 1);
        if (is_summed) {
#pragma omp barrier
#pragma omp for nowait
            for (int64_t start = 0; start < size * has_memory; start += 1024) {
                float sums[1024] = {0};
                int64_t length = LEAST(1024, size - start);
                for (int64_t part = 0; part < team; part++)
                    for (int64_t i = 0; i < length; i++) sums[i] += load(parts[part][start + i]);
                for (int64_t i = 0; i < length; i++) out[start + i] = store(sums[i]);
            }
        }
    }
    return has_memory;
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
        cell *panels = (cell *)(gram + size);
#pragma omp simd reduction(+ : squares)
        for (int64_t i = 0; i < size; i++) squares += matrix[i] * matrix[i];
        float scale = squares < 1e-14f ? 1e7f : 1 / sqrtf(squares);
        for (int64_t i = 0; i < size; i++) next[i] = store(matrix[i] * scale);
        copy(x, next, rows, columns, rows < columns);
        for (int64_t round = 0; round < rounds; round++) {
            multiply(gram, x, x, 0, panels, width, height, width, 1, width, width, 1, 1);
            multiply(next, gram, gram, 0, panels, width, width, width, width, 1, width, 1, 1);
            for (int64_t i = 0; i < width * width; i++)
                gram[i] = store((float)b * load(gram[i]) + (float)c * load(next[i]));
            for (int64_t i = 0; i < width * width; i += width + 1) gram[i] = store(load(gram[i]) + (float)a);
            multiply(next, x, gram, 0, panels, height, width, width, width, 1, width, 1, 1);
            real *spare = x;
            x = next, next = spare;
        }
        copy(next, x, height, width, rows < columns);
        for (int64_t i = 0; i < size; i++) matrix[i] = load(next[i]);
    }
}
