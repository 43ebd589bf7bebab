/* How the instructions of instructions.h are encoded. Only traps.c includes this.

   The kernels' builder has a table of its own, so that a wrong encoding there fails a test. */
#include "instructions.h"

/* Where an operand lies: the numbers of its bits in the instruction, from its lowest. A name ends
   in its lowest bit's number. */
#define FIELDS(F)                                                                                    \
    F(Z15, RESULT, 15, 20, 21) F(Z16, RESULT, 16, 17, 18) F(Z4, RESULT, 4, 5, 6)                     \
    F(X8, LEFT, 8, 9, 10) F(X14, LEFT, 14, 15, 0) F(X15, LEFT, 15, 20, 21) F(X12, LEFT, 12, 13, 14)  \
    F(X4, LEFT, 4, 6, 7) F(X5, LEFT, 5, 10, 11)                                                      \
    F(Y11, RIGHT, 11, 12, 14) F(Y23, RIGHT, 23, 12, 13) F(Y15, RIGHT, 15, 20, 21)                    \
    F(Y5, RIGHT, 5, 10, 11)                                                                          \
    F(U15, MOVED, 15, 20, 21) F(U19, MOVED, 19, 24, 25) F(U20, MOVED, 20, 21, 22)                    \
    F(U13, MOVED, 13, 15, 20) F(U16, MOVED, 16, 17, 18)                                              \
    F(L20, LOW, 20, 21, 22) F(L12, LOW, 12, 13, 14) F(L14, LOW, 14, 15, 0)                           \
    F(H16, HIGH, 16, 17, 18) F(H15, HIGH, 15, 20, 21) F(H20, HIGH, 20, 21, 22)                       \
    F(R4, SCALAR, 4, 5, 6, 7) F(R8, SCALAR, 8, 9, 10, 11) F(R12, SCALAR, 12, 13, 14, 15)             \
    F(AS, ADDRESS, 4, 5, 6, 7) F(AD, STRIDE, 8, 9, 10, 11)                                           \
    F(IP, STEP, 8, 9, 10, 11, 12, 13, 14, 22) F(IP_FUSED, STEP, 8, 9, 10, 11, 26, 27)                \
    F(IP_FUNNEL, STEP, 8, 9, 23, 12, 13, 19, 24, 25) F(IP_FORWARDS, STEP, 8, 9, 10, 11, 12, 13, 14)  \
    F(N10, LANE, 10, 11) F(N15, LANE, 15, 20, 21) F(N16, LANE, 16, 17, 18)                           \
    F(N4, LANE, 4, 15, 20, 21) F(N20, LANE, 20, 16, 17, 18)                                          \
    /* The pointer moves by one access. No bit says so, but the opcode. */                           \
    F(INCP, STEP, END)

enum { END = 32 };
#define FIELD_INDEX(name, ...) name##_INDEX,
#define FIELD_FLAG(name, ...) static const uint64_t name = (uint64_t)1 << name##_INDEX;
#define FIELD_BITS(name, role, ...) {role, {__VA_ARGS__, END}},
enum { FIELDS(FIELD_INDEX) FIELD_COUNT };
FIELDS(FIELD_FLAG)
static const struct {
    enum role role;
    uint8_t bits[9];
} fields[] = {FIELDS(FIELD_BITS)};

/* An operation on two vectors: alone, with a load and with a store. */
#define BINARY(alone, loading, storing, compute, lane_bytes)                       \
    {alone, Z15 | X8 | Y11, compute, lane_bytes},                                  \
    {loading, U19 | AS | INCP | Z16 | X14 | Y23, compute, lane_bytes, load, 16},   \
    {storing, U20 | AS | INCP | Z16 | X14 | Y23, compute, lane_bytes, store, 16}
/* EE.VMULAS: alone, with .LD.IP and .LD.XP, and with each of those and .QUP. */
#define VMULAS(alone, kind, compute, lane_bytes)                                                                  \
    {alone, X8 | Y11, compute, lane_bytes},                                                                       \
    {0xF000000E | kind << 16, U19 | AS | IP_FUSED | X14 | Y23, compute, lane_bytes, load, 16},                    \
    {0xF010000E | kind << 16, U19 | AS | AD | X14 | Y23, compute, lane_bytes, load, 16},                          \
    {0x0000000E | kind << 28, U19 | AS | IP_FUSED | X14 | Y23 | L20 | H16, compute, lane_bytes, load, 16},        \
    {0xB000000E | kind << 26, U19 | AS | AD | X14 | Y23 | L20 | H16, compute, lane_bytes, load, 16}
/* An access that moves its pointer by a number, and one that moves it by a register. */
#define ACCESS(by_number, by_register, step, access, bytes) \
    {by_number, U15 | AS | step, 0, 0, access, bytes}, {by_register, U15 | AS | AD, 0, 0, access, bytes}

static const struct opcode opcodes[] = {
    {0xA20000, R12 | AS | AD, muluh},
    {0xB20000, R12 | AS | AD, mulsh},
    {0xE30000, R12, read_accx},                                              /* RUR.ACCX_0 */
    {0xF30D00, AS, set_sar_byte},                                            /* WUR.SAR_BYTE */
    {0x8F0004, Z15 | X5, move, 4},                                           /* MV.QR */

    /* The names of the rest begin with EE. */
    ACCESS(0x830004, 0x8D2004, IP, load, 16),                                /* VLD.128 */
    ACCESS(0x8A0004, 0x8D7004, IP, store, 16),                               /* VST.128 */
    ACCESS(0x890004, 0x8D3004, IP, load_low, 8),                             /* VLD.L.64 */
    ACCESS(0x880004, 0x8D6004, IP, load_high, 8),                            /* VLD.H.64 */
    ACCESS(0x840004, 0xCD4004, IP, store_low, 8),                            /* VST.L.64 */
    ACCESS(0x8B0004, 0xCD0004, IP, store_high, 8),                           /* VST.H.64 */
    ACCESS(0x810004, 0x8D0004, IP, load_and_note_offset, 16),                /* LD.128.USAR */
    ACCESS(0xC50004, 0x8D5004, IP_FORWARDS, broadcast, 1),                   /* VLDBC */
    ACCESS(0x850004, 0x8D4004, IP_FORWARDS, broadcast, 2),
    ACCESS(0x820004, 0x8D1004, IP, broadcast, 4),
    {0xCD3B04, U15 | AS, 0, 0, broadcast, 1},
    {0xCD7304, U15 | AS, 0, 0, broadcast, 2},
    {0xCD7704, U15 | AS, 0, 0, broadcast, 4},

    {0xCD7104, X15 | R4 | N10, lane_to_scalar},                              /* MOVI.32.A */
    {0xCD3204, Z15 | AS | N10, scalar_to_lane},                              /* MOVI.32.Q */
    {0xCD7FA4, Z15, zero, 4},                                                /* ZERO.Q */
    {0xCD3004, Z15 | X4 | Y5, bit_and, 4},
    {0xCD7004, Z15 | X4 | Y5, bit_or, 4},
    {0xCD3104, Z15 | X4 | Y5, bit_xor, 4},
    {0xCD7F04, Z15 | X4, bit_not, 4},
    {0xCD3F04, Z4 | X15, shift_left, 4},                                     /* VSL.32 */
    {0xCD3F84, Z4 | X15, shift_right, 4},                                    /* VSR.32 */
    BINARY(0x8E0084, 0xE0100C0E, 0xE408020E, add, 1),                        /* VADDS */
    BINARY(0x8E0064, 0xE0200D0E, 0xE408000E, add, 2),
    BINARY(0x8E0074, 0xE0300D0E, 0xE408010E, add, 4),
    BINARY(0x8E20F4, 0xE0600D0E, 0xE808030E, subtract, 1),                   /* VSUBS */
    BINARY(0x8E20D4, 0xE0400D0E, 0xE808010E, subtract, 2),
    BINARY(0x8E20E4, 0xE0500D0E, 0xE808020E, subtract, 4),
    BINARY(0x8E2094, 0xE0400C0E, 0xE500030E, multiply, 1),                   /* VMUL.S */
    BINARY(0x8E2084, 0xE0300F0E, 0xE508020E, multiply, 2),
    BINARY(0x8E2044, 0xE0100F0E, 0xE508000E, maximum, 1),                    /* VMAX */
    BINARY(0x8E2024, 0xE0100D0E, 0xE408030E, maximum, 2),
    BINARY(0x8E2034, 0xE0100E0E, 0xE500000E, maximum, 4),
    BINARY(0x8E2074, 0xE0200F0E, 0xE500020E, minimum, 1),                    /* VMIN */
    BINARY(0x8E2054, 0xE0200E0E, 0xE500010E, minimum, 2),
    BINARY(0x8E2064, 0xE0300E0E, 0xE508010E, minimum, 4),
    {0x8E00B4, Z15 | X8 | Y11, equal, 1},                                    /* VCMP */
    {0x8E0094, Z15 | X8 | Y11, equal, 2},
    {0x8E00A4, Z15 | X8 | Y11, equal, 4},
    {0x8E00E4, Z15 | X8 | Y11, greater, 1},
    {0x8E00C4, Z15 | X8 | Y11, greater, 2},
    {0x8E00D4, Z15 | X8 | Y11, greater, 4},
    {0x8E2014, Z15 | X8 | Y11, less, 1},
    {0x8E00F4, Z15 | X8 | Y11, less, 2},
    {0x8E2004, Z15 | X8 | Y11, less, 4},

    {0xCC03D4, X12 | Y15, zip, 1},                                           /* VZIP */
    {0xCC03B4, X12 | Y15, zip, 2},
    {0xCC03C4, X12 | Y15, zip, 4},
    {0xCC03A4, X12 | Y15, unzip, 1},                                         /* VUNZIP */
    {0xCC0384, X12 | Y15, unzip, 2},
    {0xCC0394, X12 | Y15, unzip, 4},
    {0xCC0304, Z4 | L12 | H15, funnel},                                      /* SRC.Q */
    {0xCC0704, Z4 | L12 | H15, funnel_and_move},                             /* SRC.Q.QUP */
    {0xE000000E, U16 | AS | IP_FUNNEL | L14 | H20, 0, 0, load, 16},          /* SRC.Q.LD */
    {0xE800000E, U16 | AS | AD | L14 | H20, 0, 0, load, 16},

    {0x250804, 0, zero_accx},
    {0x7E1004, R8 | AS, shift_accx},                                         /* SRS.ACCX */
    VMULAS(0x1A0084, 0u, dot_halves, 2),
    VMULAS(0x1A00C4, 2u, dot_bytes, 1),

    {0x250844, 0, zero_qacc, 1},
    {0xCD7F34, X15, set_qacc, 1},                                            /* MOV.S.QACC */
    {0xCD7F24, X15, set_qacc, 2},
    {0xCD7A04, Z15 | AS, shift_qacc, 1},                                     /* SRCMB */
    {0xCD7204, Z15 | AS, shift_qacc, 2},
    VMULAS(0x1A2084, 1u, accumulate, 2),
    VMULAS(0x1A20C4, 3u, accumulate, 1),
    {0xA70004, U13 | AS | INCP | X8 | Y11, accumulate, 1, broadcast, 1},     /* VMULAS.QACC.LDBC */
    {0x870004, U13 | AS | INCP | X8 | Y11, accumulate, 2, broadcast, 2},
    {0x8E0044, X8 | Y11 | N4, accumulate_by_one, 1},                         /* VSMULAS */
    {0x8E20C4, X8 | Y11 | N15, accumulate_by_one, 2},
    {0xE0200C0E, U19 | AS | INCP | X14 | Y23 | N20, accumulate_by_one, 1, load, 16},
    {0xE0700C0E, U19 | AS | INCP | X14 | Y23 | N16, accumulate_by_one, 2, load, 16},
    {0x110004, AS | IP, 0, 1, load_qacc, 16},                                /* LDQA.S */
    {0x010004, AS | IP, 0, 2, load_qacc, 16},
    {0x000004, AS | IP, 0, 0, load_qacc_l, 16},                              /* LD.QACC */
    {0x160004, AS | IP, 0, 0, load_qacc_l, 4},
    {0x060004, AS | IP, 0, 0, load_qacc_h, 16},
    {0x1E0004, AS | IP, 0, 0, load_qacc_h, 4},
    {0x0C0004, AS | IP, 0, 0, store_qacc_l, 16},                             /* ST.QACC */
    {0x1D0004, AS | IP, 0, 0, store_qacc_l, 4},
    {0x0D0004, AS | IP, 0, 0, store_qacc_h, 16},
    {0x120004, AS | IP, 0, 0, store_qacc_h, 4},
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
            const int is_signed = fields[field].role == STEP && field != IP_FORWARDS_INDEX;
            it->operand[fields[field].role] =
                field == INCP_INDEX ? 1 : (int32_t)(is_signed ? (uint32_t)sign_extended(value, count) : value);
        }
    }
    return taken;
}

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

static void execute(const struct instruction *it)
{
    const struct opcode *const opcode = it->opcode;
    /* A store has the vector from before the operation, and a load comes too late for it. */
    const int stores_first = opcode->access == store;
    if (stores_first) {
        store(it);
    }
    if (opcode->compute) {
        opcode->compute(it);
    }
    if (opcode->fields & (L20 | L14)) {
        align(it, Q(LOW));
    }
    if (opcode->access) {
        if (!stores_first) {
            opcode->access(it);
        }
        A(ADDRESS) += opcode->fields & AD ? A(STRIDE) : (uint32_t)it->operand[STEP] * opcode->access_bytes;
    }
}
