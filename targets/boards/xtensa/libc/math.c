/* The functions of math.h, by plain series in double precision. They are accurate, and take more
   instructions than a firmware's library would. */
#include <math.h>
#include <stdint.h>

#define LN_2 0.6931471805599453
#define PI 3.141592653589793
#define ROOT_OF_PI 1.772453850905516
#define ROOT_OF_2 1.4142135623730951
/* Every float from here up is a whole number. */
#define ALL_WHOLE 0x1p23f

enum { DOUBLE_FRACTION_BITS = 52, DOUBLE_BIAS = 1023, FLOAT_FRACTION_BITS = 23, FLOAT_BIAS = 127 };

typedef union {
    double value;
    uint64_t bits;
} double_bits;

static float magnitude(float x)
{
    return __builtin_fabsf(x);
}

static float with_sign_of(float x, float sign)
{
    return __builtin_signbit(sign) ? -magnitude(x) : magnitude(x);
}

float rintf(float x)
{
    return magnitude(x) < ALL_WHOLE ? with_sign_of(magnitude(x) + ALL_WHOLE - ALL_WHOLE, x) : x;
}

float floorf(float x)
{
    const float nearest = rintf(x);
    return nearest > x ? nearest - 1 : nearest;
}

float ceilf(float x)
{
    return -floorf(-x);
}

float roundf(float x)
{
    const float below = floorf(magnitude(x));
    return with_sign_of(magnitude(x) - below >= 0.5f ? below + 1 : below, x);
}

float fmodf(float x, float y)
{
    float rest = magnitude(x), part = magnitude(y);
    if (!isfinite(x) || !(part > 0)) {
        return NAN;
    }
    while (2 * part <= rest) {
        part *= 2;
    }
    /* Each subtraction is exact, as in long division. */
    while (rest >= magnitude(y)) {
        rest -= part <= rest ? part : 0;
        part *= 0.5f;
    }
    return with_sign_of(rest, x);
}

static double power_of_2(int exponent)
{
    return (double_bits){.bits = (uint64_t)(exponent + DOUBLE_BIAS) << DOUBLE_FRACTION_BITS}.value;
}

/* e^x - 1, for x up to 1/2 of either sign. */
static double small_expm1(double x)
{
    double sum = 0;
#pragma unroll
    for (int n = 11; n; n--) {
        sum = x * (1.0 / n) * (1 + sum);
    }
    return sum;
}

static double exponential(double x)
{
    /* No float is this far from 1. */
    if (!(x > -200 && x < 200)) {
        return x < 0 ? 0 : x * INFINITY;
    }
    const int twos = (int)(x / LN_2 + (x < 0 ? -0.5 : 0.5));
    return power_of_2(twos) * (1 + small_expm1(x - twos * LN_2));
}

static double exponential_less_1(double x)
{
    return x > -0.5 && x < 0.5 ? small_expm1(x) : exponential(x) - 1;
}

static double logarithm(float x)
{
    if (!(x > 0) || isinf(x)) {
        return x == 0 ? -INFINITY : x < 0 ? NAN : x;
    }
    const int twos = (int)((double_bits){x * ROOT_OF_2}.bits >> DOUBLE_FRACTION_BITS) - DOUBLE_BIAS;
    const double near_1 = x * power_of_2(-twos), ratio = (near_1 - 1) / (near_1 + 1);
    /* The series of atanh. */
    double sum = 0;
#pragma unroll
    for (int n = 15; n > 0; n -= 2) {
        sum = 1.0 / n + ratio * ratio * sum;
    }
    return twos * LN_2 + 2 * ratio * sum;
}

float expf(float x)
{
    return (float)exponential(x);
}

float expm1f(float x)
{
    return (float)exponential_less_1(x);
}

float logf(float x)
{
    return (float)logarithm(x);
}

float tanhf(float x)
{
    const double less_1 = exponential_less_1(-2 * magnitude(x));
    return with_sign_of((float)(less_1 / (less_1 + 2)), x);
}

float powf(float x, float y)
{
    if (y == 0 || x == 1 || (x == -1 && isinf(y))) {
        return 1;
    }
    const int is_whole = rintf(y) == y, is_odd = is_whole && rintf(0.5f * y) != 0.5f * y;
    if (x < 0 && isfinite(x) && !is_whole) {
        return NAN;
    }
    const float power = (float)exponential(y * logarithm(magnitude(x)));
    return is_odd ? with_sign_of(power, x) : power;
}

float erfcf(float x)
{
    const double size = magnitude(x), bell = exponential(-size * size) / ROOT_OF_PI;
    double tail;
    if (size < 2) {
        double sum = 0;
        for (int n = 61; n > 0; n -= 2) {
            sum = (1 + 2 * size * size * sum) / n;
        }
        tail = 1 - 2 * size * bell * sum;
    } else {
        /* Laplace's continued fraction. */
        double denominator = size;
        for (int n = 30; n; n--) {
            denominator = size + 0.5 * n / denominator;
        }
        tail = bell / denominator;
    }
    return (float)(x < 0 ? 2 - tail : tail);
}

/* The fraction of a turn that an angle of at least 1/2 leaves, in units of 2^-64. */
static uint64_t turns(float angle)
{
    /* The bits of 1 / (2 pi), after 32 zeros. */
    static const uint32_t table[] = {0, 0x28BE60DB, 0x9391054A, 0x7F09D5F4, 0x7D4D3770, 0x36D8A566, 0x4F10E410, 0x7F9458EA};
    const union {
        float value;
        uint32_t bits;
    } own = {angle};
    const uint32_t one = 1u << FLOAT_FRACTION_BITS, whole = one + own.bits % one;
    /* The bits before this one give whole turns. */
    const uint32_t first = 32 + own.bits / one - FLOAT_BIAS - FLOAT_FRACTION_BITS;
    uint64_t parts[3];
    for (uint32_t i = 0; i < 3; i++) {
        const uint32_t *const pair = &table[first / 32 + i];
        parts[i] = ((uint64_t)pair[0] << 32 | pair[1]) << first % 32 >> 32;
    }
    return whole * (parts[0] << 32 | parts[1]) + (whole * parts[2] >> 32);
}

/* Of the angle's magnitude, plus a number of quarter turns. */
static float sine(float x, uint32_t quarters)
{
    double angle = magnitude(x), sum = 1;
    if (!isfinite(x)) {
        return NAN;
    }
    if (angle >= 0.5) {
        const uint64_t fraction = turns(magnitude(x));
        quarters += (uint32_t)((fraction + ((uint64_t)1 << 61)) >> 62);
        angle = (double)(int64_t)(fraction << 2) * (PI * 0x1p-65);
    }
    for (int n = quarters % 2 ? 12 : 13; n > 1; n -= 2) {
        sum = 1 - angle * angle * sum / (n * (n - 1));
    }
    sum *= quarters % 2 ? 1 : angle;
    return (float)(quarters & 2 ? -sum : sum);
}

float sinf(float x)
{
    return __builtin_signbit(x) ? -sine(x, 0) : sine(x, 0);
}

float cosf(float x)
{
    return sine(x, 1);
}

float atanf(float x)
{
    /* Euler's series. Up to 1, each of its terms is at most half of the one before. */
    const double size = __builtin_fabsf(x), ratio = size > 1 ? 1 / size : size;
    const double square = ratio * ratio, factor = square / (1 + square);
    double sum = 1;
    for (int n = 64; n > 0; n -= 2) {
        sum = 1 + factor * sum * n / (n + 1);
    }
    sum *= ratio / (1 + square);
    sum = size > 1 ? PI / 2 - sum : sum;
    return (float)(__builtin_signbit(x) ? -sum : sum);
}
