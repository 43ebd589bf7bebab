/* What every emulated board does, through semihosting. One board's source includes this. */
#include "board.h"
#include "instrumented.h"

enum { SYS_OPEN = 0x01, SYS_WRITE0 = 0x04, SYS_WRITE = 0x05, SYS_READ = 0x06, SYS_EXIT = 0x20 };
enum { MODE_READ = 1, MODE_WRITE = 5, APPLICATION_EXIT = 0x20026 };
enum { STACK_WORDS = 8192, STACK_PAINT = 0x5AC3A53C };

extern uint32_t board_data_image[], board_data_start[], board_data_end[];
extern uint32_t board_bss_start[], board_bss_end[], board_stack_top[];

int main(void);
void board_start(void);

static uint32_t input, output;

/* The board defines these. */
static uint32_t semihost(uint32_t operation, const void *argument);
__attribute__((always_inline)) static inline uint32_t ticks(void);
__attribute__((always_inline)) static inline uint32_t *stack_pointer(void);

static uint32_t semihost3(uint32_t operation, uint32_t a, uint32_t b, uint32_t c)
{
    const uint32_t arguments[] = {a, b, c};
    return semihost(operation, arguments);
}

int board_read(void *data, uint32_t size)
{
    return semihost3(SYS_READ, input, (uint32_t)data, size) == 0;
}

void board_write(const void *data, uint32_t size)
{
    semihost3(SYS_WRITE, output, (uint32_t)data, size);
}

uint32_t board_ticks(void)
{
    return ticks();
}

struct board_measurement board_measure(int (*function)(void))
{
    struct board_measurement result;
    volatile uint32_t *const top = stack_pointer(), *word;
    for (word = top - STACK_WORDS; word < top; word++) {
        *word = STACK_PAINT;
    }
    const uint32_t start = ticks();
    result.status = function();
    result.ticks = ticks() - start;
    for (word = top - STACK_WORDS; word < top && *word == STACK_PAINT; word++) {
    }
    result.stack_bytes = 4 * (uint32_t)(top - word);
    return result;
}

void board_fail(const char *message)
{
    semihost(SYS_WRITE0, message);
    semihost3(SYS_EXIT, APPLICATION_EXIT, 1, 0);
}

__attribute__((aligned(4))) static void fault(void)
{
    board_fail("the core took a fault exception");
}

static void initialise_memory(void)
{
    for (uint32_t *to = board_data_start, *from = board_data_image; to < board_data_end;) {
        *to++ = *from++;
    }
    for (uint32_t *to = board_bss_start; to < board_bss_end;) {
        *to++ = 0;
    }
}

static void run_main(void)
{
    input = semihost3(SYS_OPEN, (uint32_t) "input.bin", MODE_READ, sizeof "input.bin" - 1);
    output = semihost3(SYS_OPEN, (uint32_t) "output.bin", MODE_WRITE, sizeof "output.bin" - 1);
    semihost3(SYS_EXIT, APPLICATION_EXIT, (uint32_t)main(), 0);
}

/* Not inlined, since its prologue may save FPU registers. */
__attribute__((noinline, used)) static void run_program(void)
{
    initialise_memory();
    run_main();
}
