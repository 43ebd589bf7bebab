/* What the compiler calls for the arithmetic that the ESP32 has no instruction for.

   QEMU's core has an FPU for doubles, which LLVM cannot spell, so its instructions are bytes here.
   A double comes in two registers, the low word first. */
#include <stdint.h>

__asm__(".macro begin name\n"
        ".pushsection .text.\\name, \"ax\", @progbits\n .balign 4\n .global \\name\n"
        "\\name: entry a1, 16\n"
        ".endm\n"
        ".macro finish\n retw\n .popsection\n .endm\n"
        ".macro code word\n .byte (\\word) & 255, (\\word) >> 8 & 255, (\\word) >> 16\n .endm\n"
        /* WFRD of the first argument to f0 and of the second to f1, and RFRD of the result from f0. */
        ".macro first\n code 0x8E0320\n .endm\n"
        ".macro second\n code 0x8E1540\n .endm\n"
        ".macro result\n rfr a2, f0\n code 0xFF3040\n .endm\n"

        ".macro binary name, word\n begin \\name\n first\n second\n code \\word\n result\n finish\n .endm\n"
        "binary __adddf3, 0x0F0010\n binary __subdf3, 0x1F0010\n binary __muldf3, 0x2F0010\n"
        /* QEMU does a whole division in MKDADJ, and a square root in MKSADJ. */
        "begin __divdf3\n code 0x8E1320\n code 0x8E0540\n code 0xFF01D0\n result\n finish\n"
        /* On a chip each is one step of about 30, which the no-ops stand for. */
        ".macro other_steps\n .rept 25\n nop\n .endr\n .endm\n"
        "begin __divsf3\n wfr f1, a2\n wfr f0, a3\n other_steps\n mkdadj.s f0, f1\n rfr a2, f0\n finish\n"
        "begin sqrtf\n wfr f1, a2\n other_steps\n mksadj.s f0, f1\n rfr a2, f0\n finish\n"

        /* Each comparison sets b0, and returns the first number if it is true. */
        ".macro compare name, word, if_true, if_false\n"
        "begin \\name\n first\n second\n code \\word\n"
        "movi a2, \\if_false\n movi a3, \\if_true\n movt a2, a3, b0\n finish\n"
        ".endm\n"
        "compare __unorddf2, 0x1E0010, 1, 0\n"
        "compare __eqdf2, 0x2E0010, 0, 1\n compare __nedf2, 0x2E0010, 0, 1\n"
        "compare __ltdf2, 0x4E0010, -1, 0\n compare __gtdf2, 0x4E0100, 1, 0\n"
        "compare __ledf2, 0x6E0010, 0, 1\n compare __gedf2, 0x6E0100, 0, -1\n"

        "begin __extendsfdf2\n wfr f0, a2\n code 0xFA0020\n result\n finish\n"
        "begin __truncdfsf2\n first\n code 0xFF0020\n rfr a2, f0\n finish\n"
        "begin __floatsidf\n code 0xCF0200\n result\n finish\n"
        "begin __floatunsidf\n code 0xDF0200\n result\n finish\n"
        "begin __fixdfsi\n first\n code 0x9F2000\n finish\n"
        "begin __fixunsdfsi\n first\n code 0xEF2000\n finish\n");

static uint64_t magnitude(int64_t x)
{
    return x < 0 ? -(uint64_t)x : (uint64_t)x;
}

double __floatundidf(uint64_t x)
{
    return (uint32_t)(x >> 32) * 0x1p32 + (uint32_t)x;
}

double __floatdidf(int64_t x)
{
    return (int32_t)(x >> 32) * 0x1p32 + (uint32_t)x;
}

float __floatundisf(uint64_t x)
{
    /* Bits that a double would round off become one sticky bit, so that it is rounded only once. */
    const uint64_t low = 0x7FF;
    return (float)__floatundidf(x >> 53 ? (x | ((x & low) + low)) & ~low : x);
}

float __floatdisf(int64_t x)
{
    return x < 0 ? -__floatundisf(magnitude(x)) : __floatundisf(magnitude(x));
}

uint64_t __fixunsdfdi(double x)
{
    const uint32_t high = (uint32_t)(x * 0x1p-32);
    return (uint64_t)high << 32 | (uint32_t)(x - high * 0x1p32);
}

int64_t __fixdfdi(double x)
{
    return (int64_t)(x < 0 ? -__fixunsdfdi(-x) : __fixunsdfdi(x));
}

uint64_t __fixunssfdi(float x)
{
    return __fixunsdfdi(x);
}

int64_t __fixsfdi(float x)
{
    return __fixdfdi(x);
}

uint64_t __udivdi3(uint64_t x, uint64_t y)
{
    uint64_t quotient = 0;
    if (y > x) {
        return 0;
    }
    if (x <= UINT32_MAX) {
        return (uint32_t)x / (uint32_t)y;
    }
    for (int bit = __builtin_clzll(y) - __builtin_clzll(x); bit >= 0; bit--) {
        const int fits = x >= y << bit;
        x -= fits ? y << bit : 0;
        quotient = 2 * quotient + (uint64_t)fits;
    }
    return quotient;
}

uint64_t __umoddi3(uint64_t x, uint64_t y)
{
    return x - __udivdi3(x, y) * y;
}

int64_t __divdi3(int64_t x, int64_t y)
{
    const uint64_t quotient = __udivdi3(magnitude(x), magnitude(y));
    return (int64_t)((x < 0) != (y < 0) ? -quotient : quotient);
}

int64_t __moddi3(int64_t x, int64_t y)
{
    return (int64_t)((uint64_t)x - (uint64_t)__divdi3(x, y) * (uint64_t)y);
}
