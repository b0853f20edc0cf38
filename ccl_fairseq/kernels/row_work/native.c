/* The row work for one token at a time, whose four rows of 10,000 types are 160 kB and stay in cache.
   __init__.py has the formulas. The compiler vectorises each loop. */

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#include "exp.h"
#include "real.h"

/* Sums are taken in fp32 over this many types, and then added in fp64. */
#define SPAN 2048
#define SPAN_END(start, types) ((start) + SPAN < (types) ? (start) + SPAN : (types))

static void one_view(float *restrict a, int64_t types, int64_t target, float on_target, float spread, float *sums,
                     int64_t stride) {
    float max = -INFINITY;
#pragma omp simd reduction(max : max)
    for (int64_t i = 0; i < types; i++) max = a[i] > max ? a[i] : max;

    double z = 0, all = 0, at_target = a[target] - max;
    for (int64_t start = 0; start < types; start += SPAN) {
        float span_z = 0, span_all = 0;
#pragma omp simd reduction(+ : span_z, span_all)
        for (int64_t i = start; i < SPAN_END(start, types); i++) {
            float x = a[i] - max;
            a[i] = exp_of_negative(x);
            span_z += a[i], span_all += x;
        }
        z += span_z, all += span_all;
    }
    sums[0] = at_target - log(z), sums[stride] = all - types * log(z), sums[2 * stride] = 0;

    float to_p = 1 / z;
    for (int64_t i = 0; i < types; i++) a[i] = a[i] * to_p - spread;
    a[target] -= on_target;
}

/* Inlined, so that each value of `simcut` gets loops of its own. */
static inline __attribute__((always_inline)) void
two_views(float *restrict a, float *restrict b, float *restrict exp_a, float *restrict exp_b, int64_t types,
          int64_t target, float on_target, float spread, float alpha, bool simcut, float *sums, int64_t stride) {
    float max_a = -INFINITY, max_b = -INFINITY;
#pragma omp simd reduction(max : max_a, max_b)
    for (int64_t i = 0; i < types; i++) {
        max_a = a[i] > max_a ? a[i] : max_a;
        max_b = b[i] > max_b ? b[i] : max_b;
    }

    /* With d the difference of the shifted logits, log(p / q) = d - log(z_a / z_b), and r - KL = d - E_p[d]. */
    double z_a = 0, z_b = 0, d_a = 0, d_b = 0, all = 0;
    for (int64_t start = 0; start < types; start += SPAN) {
        float span_z_a = 0, span_z_b = 0, span_d_a = 0, span_d_b = 0, span_all = 0;
#pragma omp simd reduction(+ : span_z_a, span_z_b, span_d_a, span_d_b, span_all)
        for (int64_t i = start; i < SPAN_END(start, types); i++) {
            float x = a[i] - max_a, y = b[i] - max_b, e = exp_of_negative(x), f = exp_of_negative(y);
            exp_a[i] = e, exp_b[i] = f;
            span_z_a += e, span_z_b += f, span_d_a += e * (x - y), span_d_b += f * (x - y);
            span_all += simcut ? x : x + y;
        }
        z_a += span_z_a, z_b += span_z_b, d_a += span_d_a, d_b += span_d_b, all += span_all;
    }
    double log_zs = log(simcut ? z_a : z_a * z_b);
    sums[0] = (a[target] - max_a) + (simcut ? 0 : b[target] - max_b) - log_zs;
    sums[stride] = all - types * log_zs;

    float to_p = 1 / z_a, to_q = 1 / z_b, mean_p = d_a / z_a, mean_q = d_b / z_b, shift = log(z_a / z_b);
    float half = alpha / 2, divergences = 0;
    /* The terms are not negative, and so do not cancel: (p - q) r for the two KLs, and p r - p + q for one. */
#pragma omp simd reduction(+ : divergences)
    for (int64_t i = 0; i < types; i++) {
        float p = exp_a[i] * to_p, q = exp_b[i] * to_q, d = (a[i] - max_a) - (b[i] - max_b), r = d - shift;
        if (simcut) {
            float series = p * r * r * (0.5f - r * (1 / 6.0f - r * (1 / 24.0f)));
            divergences += fabsf(r) < 0.05f ? series : p * r - (p - q);
            a[i] = p - spread + alpha * p * (d - mean_p);
            b[i] = alpha * (q - p);
        } else {
            divergences += (p - q) * r;
            a[i] = p - spread + half * (p * (d - mean_p) + (p - q));
            b[i] = q - spread + half * (q * (mean_q - d) + (q - p));
        }
    }
    sums[2 * stride] = divergences;
    a[target] -= on_target;
    if (!simcut) b[target] -= on_target;
}

/* logits [tokens, views, types], target and alpha [tokens], sums [3, tokens], scratch [threads, 4, types].
   The logits become their gradient, whether or not it is wanted. In bf16 the second view comes as its difference
   from the first. */
void row_work(int64_t threads, real *logits, const int64_t *target, const float *alpha, float *sums, float *scratch,
              int64_t tokens, int64_t views, int64_t types, double on_target, double spread, int64_t simcut) {
#pragma omp parallel for num_threads(threads)
    for (int64_t thread = 0; thread < threads; thread++) {
        float *own = scratch + 4 * thread * types;
        for (int64_t token = tokens * thread / threads; token < tokens * (thread + 1) / threads; token++) {
            real *stored = logits + views * token * types;
#ifdef BF16
            float *rows = own + 2 * types;
            for (int64_t i = 0; i < types; i++) rows[i] = load(stored[i]);
            for (int64_t i = types; i < views * types; i++) rows[i] = load(stored[i]) + load(stored[i - types]);
#else
            float *rows = stored;
#endif
            if (views == 1)
                one_view(rows, types, target[token], on_target, spread, sums + token, tokens);
            else if (simcut)
                two_views(rows, rows + types, own, own + types, types, target[token], on_target, spread, alpha[token],
                          true, sums + token, tokens);
            else
                two_views(rows, rows + types, own, own + types, types, target[token], on_target, spread, alpha[token],
                          false, sums + token, tokens);
#ifdef BF16
#pragma omp simd
            for (int64_t i = 0; i < views * types; i++) stored[i] = store(rows[i]);
#endif
        }
    }
}
