/* Debian has no C library for register windows. Like any other, this one moves words where it can. */
#include <stdint.h>
#include <string.h>

typedef uint32_t __attribute__((may_alias)) word;

void *memcpy(void *to, const void *from, size_t size)
{
    unsigned char *out = to, *const end = out + size;
    const unsigned char *in = from;
    if (((uintptr_t)out ^ (uintptr_t)in) % sizeof(word) == 0) {
        while ((uintptr_t)out % sizeof(word) && out != end) {
            *out++ = *in++;
        }
#pragma unroll 4
        for (size_t words = (size_t)(end - out) / sizeof(word); words; words--) {
            *(word *)out = *(const word *)in;
            out += sizeof(word), in += sizeof(word);
        }
    }
    while (out != end) {
        *out++ = *in++;
    }
    return to;
}

void *memmove(void *to, const void *from, size_t size)
{
    unsigned char *const out = to;
    const unsigned char *const in = from;
    /* This memcpy goes forwards. */
    if (out <= in || out >= in + size) {
        return memcpy(to, from, size);
    }
    for (size_t i = size; i; i--) {
        out[i - 1] = in[i - 1];
    }
    return to;
}

void *memset(void *to, int value, size_t size)
{
    unsigned char *out = to, *const end = out + size;
    const unsigned char byte = (unsigned char)value;
    while ((uintptr_t)out % sizeof(word) && out != end) {
        *out++ = byte;
    }
    for (; end - out >= (ptrdiff_t)sizeof(word); out += sizeof(word)) {
        *(word *)out = UINT32_MAX / UINT8_MAX * byte;
    }
    while (out != end) {
        *out++ = byte;
    }
    return to;
}

int memcmp(const void *left, const void *right, size_t size)
{
    for (const unsigned char *x = left, *y = right; size; size--, x++, y++) {
        if (*x != *y) {
            return *x - *y;
        }
    }
    return 0;
}
