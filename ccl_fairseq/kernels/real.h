/* What a tensor holds: fp32 or, with -DBF16, bf16. Arithmetic is in fp32 either way. */

#include <stdint.h>
#include <string.h>

#ifdef BF16
typedef uint16_t real;

static inline float load(real value) {
    uint32_t bits = (uint32_t)value << 16;
    float wide;
    memcpy(&wide, &bits, sizeof wide);
    return wide;
}

static inline real store(float value) { /* to the nearest, and a tie to the even one */
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
#else
typedef float real;
#define load(value) (value)
#define store(value) (value)
#endif
