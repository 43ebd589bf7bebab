/* How the instructions of instructions.h are encoded. Only traps.c includes this.

   The kernels' builder has a table of its own, so that a wrong encoding there fails a test. */
#include "instructions.h"

/* Where an operand lies: the numbers of its bits in the instruction, from its lowest. A register's
   name ends in the first of those. */
#define FIELDS(F)                                                                       \
    F(Z15, RESULT, 15, 20, 21) F(Z4, RESULT, 4, 5, 6)                                   \
    F(X8, LEFT, 8, 9, 10) F(X14, LEFT, 14, 15, 0) F(X15, LEFT, 15, 20, 21)              \
    F(X12, LEFT, 12, 13, 14) F(X4, LEFT, 4, 6, 7)                                       \
    F(Y11, RIGHT, 11, 12, 14) F(Y23, RIGHT, 23, 12, 13) F(Y15, RIGHT, 15, 20, 21)       \
    F(Y5, RIGHT, 5, 10, 11)                                                             \
    F(U15, MOVED, 15, 20, 21) F(U19, MOVED, 19, 24, 25)                                 \
    F(R4, SCALAR, 4, 5, 6, 7) F(R12, SCALAR, 12, 13, 14, 15)                            \
    F(A4, SOURCE, 4, 5, 6, 7) F(A8, FACTOR, 8, 9, 10, 11)                               \
    F(IP, STEP, 8, 9, 10, 11, 12, 13, 14, 22) F(IP_FUSED, STEP, 8, 9, 10, 11, 26, 27)   \
    F(N10, LANE, 10, 11) F(N15, LANE, 15, 20, 21)

enum { END = 32 };
#define FIELD_INDEX(name, ...) name##_INDEX,
#define FIELD_FLAG(name, ...) name = 1 << name##_INDEX,
#define FIELD_BITS(name, role, ...) {role, {__VA_ARGS__, END}},
enum { FIELDS(FIELD_INDEX) FIELD_COUNT };
enum { FIELDS(FIELD_FLAG) };
static const struct {
    enum role role;
    uint8_t bits[9];
} fields[] = {FIELDS(FIELD_BITS)};

static const struct opcode opcodes[] = {
    {0xA20000, R12 | A4 | A8, muluh},                                       /* muluh */
    {0xB20000, R12 | A4 | A8, mulsh},                                       /* mulsh */
    {0xE30000, R12, read_accx},                                             /* rur.accx_0 */
    {0xF30D00, A4, set_sar_byte},                                           /* wur.sar_byte */

    {0x830004, U15 | A4 | IP, 0, 0, load, 16},                              /* ee.vld.128.ip */
    {0x8A0004, U15 | A4 | IP, 0, 0, store, 16},                             /* ee.vst.128.ip */
    {0x890004, U15 | A4 | IP, 0, 0, load_low, 8},                           /* ee.vld.l.64.ip */
    {0x880004, U15 | A4 | IP, 0, 0, load_high, 8},                          /* ee.vld.h.64.ip */
    {0x840004, U15 | A4 | IP, 0, 0, store_low, 8},                          /* ee.vst.l.64.ip */
    {0x8B0004, U15 | A4 | IP, 0, 0, store_high, 8},                         /* ee.vst.h.64.ip */
    {0x810004, U15 | A4 | IP, 0, 0, load_and_note_offset, 16},              /* ee.ld.128.usar.ip */
    {0xCD3B04, U15 | A4, 0, 0, broadcast, 1},                               /* ee.vldbc.8 */
    {0xCD7304, U15 | A4, 0, 0, broadcast, 2},                               /* ee.vldbc.16 */

    {0xCD7104, X15 | R4 | N10, lane_to_scalar},                             /* ee.movi.32.a */
    {0xCD3204, Z15 | A4 | N10, scalar_to_lane},                             /* ee.movi.32.q */
    {0xCD7FA4, Z15, zero, 4},                                               /* ee.zero.q */
    {0xCD3004, Z15 | X4 | Y5, bit_and, 4},                                  /* ee.andq */
    {0xCD3104, Z15 | X4 | Y5, bit_xor, 4},                                  /* ee.xorq */
    {0x8E0064, Z15 | X8 | Y11, add, 2},                                     /* ee.vadds.s16 */
    {0x8E2044, Z15 | X8 | Y11, maximum, 1},                                 /* ee.vmax.s8 */
    {0x8E2024, Z15 | X8 | Y11, maximum, 2},                                 /* ee.vmax.s16 */
    {0x8E2074, Z15 | X8 | Y11, minimum, 1},                                 /* ee.vmin.s8 */
    {0x8E2054, Z15 | X8 | Y11, minimum, 2},                                 /* ee.vmin.s16 */
    {0x8E00C4, Z15 | X8 | Y11, greater, 2},                                 /* ee.vcmp.gt.s16 */
    {0x8E00D4, Z15 | X8 | Y11, greater, 4},                                 /* ee.vcmp.gt.s32 */
    {0x8E2014, Z15 | X8 | Y11, less, 1},                                    /* ee.vcmp.lt.s8 */

    {0xCC03D4, X12 | Y15, zip, 1},                                          /* ee.vzip.8 */
    {0xCC03C4, X12 | Y15, zip, 4},                                          /* ee.vzip.32 */
    {0xCC03A4, X12 | Y15, unzip, 1},                                        /* ee.vunzip.8 */
    {0xCC0384, X12 | Y15, unzip, 2},                                        /* ee.vunzip.16 */
    {0xCC0304, Z4 | X12 | Y15, funnel},                                     /* ee.src.q */

    {0x250804, 0, zero_accx},                                               /* ee.zero.accx */
    {0x1A00C4, X8 | Y11, dot_product},                                      /* ee.vmulas.s8.accx */
    {0xF002000E, U19 | A4 | IP_FUSED | X14 | Y23, dot_product, 1, load, 16}, /* The same, .ld.ip */

    {0x250844, 0, zero_qacc, 1},                                            /* ee.zero.qacc */
    {0x1A20C4, X8 | Y11, accumulate, 1},                                    /* ee.vmulas.s8.qacc */
    {0xF003000E, U19 | A4 | IP_FUSED | X14 | Y23, accumulate, 1, load, 16}, /* The same, .ld.ip */
    {0x1A2084, X8 | Y11, accumulate, 2},                                    /* ee.vmulas.s16.qacc */
    {0xF001000E, U19 | A4 | IP_FUSED | X14 | Y23, accumulate, 2, load, 16}, /* The same, .ld.ip */
    {0x8E20C4, X8 | Y11 | N15, accumulate_by_one, 2},                       /* ee.vsmulas.s16.qacc */
    {0xCD7204, Z15 | A4, shift_qacc, 2},                                    /* ee.srcmb.s16.qacc */
    {0x0C0004, A4 | IP, 0, 0, store_qacc_l, 16},                            /* ee.st.qacc_l.l.128.ip */
    {0x1D0004, A4 | IP, 0, 0, store_qacc_l, 4},                             /* ee.st.qacc_l.h.32.ip */
    {0x0D0004, A4 | IP, 0, 0, store_qacc_h, 16},                            /* ee.st.qacc_h.l.128.ip */
    {0x120004, A4 | IP, 0, 0, store_qacc_h, 4},                             /* ee.st.qacc_h.h.32.ip */
};

enum { OPCODE_COUNT = sizeof opcodes / sizeof opcodes[0], REMEMBERED = 8192 };

/* Reads the operands of `it->opcode` from `word`, and returns the bits that they lie in. */
static uint32_t read_operands(struct instruction *it, uint32_t word)
{
    uint32_t taken = 0;
    for (int field = 0; field < FIELD_COUNT; field++) {
        if (it->opcode->fields >> field & 1) {
            uint32_t value = 0;
            int count = 0;
            for (const uint8_t *bit = fields[field].bits; *bit != END; bit++) {
                value |= (word >> *bit & 1) << count++;
                taken |= 1u << *bit;
            }
            const enum role role = fields[field].role;
            it->operand[role] = role == STEP ? (int32_t)sign_extended(value, count) : (int32_t)value;
        }
    }
    return taken;
}

/* A search of the table is slow, so its result is remembered for each address. */
static const struct instruction *decoded(uint32_t address)
{
    static struct instruction remembered[REMEMBERED];
    static uint32_t operand_bits[OPCODE_COUNT];
    struct instruction *const it = &remembered[address / 2 % REMEMBERED];
    if (it->address == address) {
        return it;
    }
    const uint8_t *const bytes = (const uint8_t *)address;
    uint32_t word = 0;
    it->address = address;
    it->size = (bytes[0] & 15) >= 14 ? 4 : 3;
    for (uint32_t i = 0; i < it->size; i++) {
        word |= (uint32_t)bytes[i] << 8 * i;
    }
    for (int i = 0; i < OPCODE_COUNT; i++) {
        it->opcode = &opcodes[i];
        if (!operand_bits[i]) {
            operand_bits[i] = read_operands(it, 0);
        }
        if ((word & ~operand_bits[i]) == opcodes[i].word) {
            /* Without `volatile`, this could become a call of memset, which is built for windows. */
            for (volatile int32_t *operand = it->operand; operand < it->operand + ROLES; operand++) {
                *operand = 0;
            }
            read_operands(it, word);
            return it;
        }
    }
    it->opcode = 0;
    return it;
}

/* A load comes too late for the operation of the same instruction. */
static void execute(const struct instruction *it)
{
    const struct opcode *const opcode = it->opcode;
    if (opcode->compute) {
        opcode->compute(it);
    }
    if (opcode->access) {
        opcode->access(it);
        A(SOURCE) += (uint32_t)it->operand[STEP] * opcode->access_bytes;
    }
}
