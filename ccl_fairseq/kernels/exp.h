#include <stdint.h>
#include <string.h>

/* exp(x) for x <= 0, in a form that vectorises: 2^n times a Taylor series in the remainder.
   It stops at exp(-60), so that no product of it is denormal, which would be slow. */
static inline float exp_of_negative(float x) {
    x = x < -60.0f ? -60.0f : x;
    float shifted = x * 1.44269504f + 12582912.0f; /* adding 1.5 * 2^23 rounds n into the low bits */
    float n = shifted - 12582912.0f;
    float r = x - n * 0.693359375f + n * 2.12194440e-4f; /* log(2) in two parts, the first exact in n * it */
    float series = 1 / 5040.0f;
    series = series * r + 1 / 720.0f;
    series = series * r + 1 / 120.0f;
    series = series * r + 1 / 24.0f;
    series = series * r + 1 / 6.0f;
    series = (series * r + 0.5f) * r * r + r + 1;
    uint32_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    bits = (bits + 127) << 23;
    float power;
    memcpy(&power, &bits, sizeof power);
    return series * power;
}
