/* Stands in for the system's headers and the extensions that pycparser cannot read. */
#define __attribute__(attributes)
#define __asm__(...)
#define __extension__

typedef int int8_t, int16_t, int32_t, int64_t, ptrdiff_t;
typedef unsigned uint8_t, uint16_t, uint32_t, uint64_t, size_t, uintptr_t;
