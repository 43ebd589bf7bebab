/* What MULSH, MULUH and those of the ESP32-S3's vector instructions that lite2c emits do. The meanings
   are Espressif's, as its own emulator and manual have them. Only traps.c includes this. */

/* The parts that an instruction's operands play. */
enum role {
    RESULT, LEFT, RIGHT, /* Vectors that are computed with. */
    MOVED,               /* The vector that is loaded or stored. */
    SCALAR,              /* An address register that gets a result. */
    SOURCE, FACTOR,      /* Address registers that are read: a pointer or a value, and a second value. */
    STEP, LANE,          /* Numbers: accesses to move the pointer by, and the index of a lane. */
    ROLES
};

struct instruction;
typedef void operation(const struct instruction *);

struct opcode {
    /* Its bits, where every operand is 0. */
    uint32_t word;
    /* Its operands, as flags that FIELDS defines. */
    uint32_t fields;
    operation *compute;
    int lane_bytes;
    operation *access;
    uint32_t access_bytes;
};

struct instruction {
    uint32_t address, size;
    /* Null if QEMU has the instruction, or no core has. */
    const struct opcode *opcode;
    int32_t operand[ROLES];
};

typedef union {
    int8_t s8[16];
    int16_t s16[8];
    int32_t s32[4];
} vector;

static vector q[8];
static uint32_t sar_byte;
/* ACCX has 40 bits. QACC has 16 lanes of 20, and each pair of them is also one lane of 40. */
static int64_t accx;
static int32_t qacc[16];

#define OPERATION(name) static void name(const struct instruction *it)
#define Q(role) (&q[it->operand[role]])
#define A(role) trap->a[it->operand[role]]
#define LANE_BYTES it->opcode->lane_bytes
#define EACH_LANE for (int i = 0; i < 16 / LANE_BYTES; i++)

static int32_t lane(const vector *from, int bytes, int i)
{
    return bytes == 1 ? from->s8[i] : bytes == 2 ? from->s16[i] : from->s32[i];
}

static void set_lane(vector *to, int bytes, int i, int32_t value)
{
    if (bytes == 1) {
        to->s8[i] = (int8_t)value;
    } else if (bytes == 2) {
        to->s16[i] = (int16_t)value;
    } else {
        to->s32[i] = value;
    }
}

/* An assignment might call memcpy, which is built for windows. */
static void copy(vector *to, const vector *from)
{
    for (int i = 0; i < 4; i++) {
        to->s32[i] = from->s32[i];
    }
}

static int64_t saturated(int64_t value, int bits)
{
    const int64_t most = ((int64_t)1 << (bits - 1)) - 1;
    return value > most ? most : value < ~most ? ~most : value;
}

static int64_t sign_extended(uint64_t value, int bits)
{
    return (int64_t)(value << (64 - bits)) >> (64 - bits);
}

/* Scalars. */

OPERATION(muluh)
{
    const uint32_t x = A(SOURCE), y = A(FACTOR);
    /* Without `volatile`, clang sees a long product in this, and calls a library for it. */
    const volatile uint32_t first = (x >> 16) * (y & 0xFFFF) + ((x & 0xFFFF) * (y & 0xFFFF) >> 16);
    const uint32_t second = (x & 0xFFFF) * (y >> 16) + (first & 0xFFFF);
    A(SCALAR) = (x >> 16) * (y >> 16) + (first >> 16) + (second >> 16);
}

OPERATION(mulsh)
{
    const uint32_t x = A(SOURCE), y = A(FACTOR);
    muluh(it);
    A(SCALAR) -= (x >> 31) * y + (y >> 31) * x;
}

OPERATION(lane_to_scalar) { A(SCALAR) = (uint32_t)Q(LEFT)->s32[it->operand[LANE]]; }
OPERATION(scalar_to_lane) { Q(RESULT)->s32[it->operand[LANE]] = (int32_t)A(SOURCE); }
OPERATION(set_sar_byte) { sar_byte = A(SOURCE) & 15; }

/* Each lane by itself. */

#define BY_LANE(name, expression)                                                            \
    OPERATION(name)                                                                          \
    {                                                                                        \
        EACH_LANE {                                                                          \
            const int32_t x = lane(Q(LEFT), LANE_BYTES, i), y = lane(Q(RIGHT), LANE_BYTES, i); \
            (void)x, (void)y, set_lane(Q(RESULT), LANE_BYTES, i, (int32_t)(expression));     \
        }                                                                                    \
    }
BY_LANE(zero, 0)
BY_LANE(bit_and, x & y)
BY_LANE(bit_xor, x ^ y)
BY_LANE(add, saturated((int64_t)x + y, 8 * LANE_BYTES))
BY_LANE(maximum, x > y ? x : y)
BY_LANE(minimum, x < y ? x : y)
BY_LANE(greater, -(x > y))
BY_LANE(less, -(x < y))

/* Lanes that change places. */

static void rearrange(const struct instruction *it, int interleaves)
{
    vector old[2];
    vector *const pair[2] = {Q(LEFT), Q(RIGHT)};
    const int count = 16 / LANE_BYTES;
    copy(&old[0], pair[0]);
    copy(&old[1], pair[1]);
    for (int i = 0; i < 2 * count; i++) {
        const int apart = i % 2 * count + i / 2, from = interleaves ? apart : i, to = interleaves ? i : apart;
        set_lane(pair[to / count], LANE_BYTES, to % count, lane(&old[from / count], LANE_BYTES, from % count));
    }
}

OPERATION(zip) { rearrange(it, 1); }
OPERATION(unzip) { rearrange(it, 0); }

/* Takes the 16 bytes that start SAR_BYTE bytes into the pair. */
OPERATION(funnel)
{
    vector joined;
    for (uint32_t i = 0, from = sar_byte; i < 16; i++, from++) {
        joined.s8[i] = from < 16 ? Q(LEFT)->s8[from] : Q(RIGHT)->s8[from - 16];
    }
    copy(Q(RESULT), &joined);
}

/* ACCX. */

OPERATION(zero_accx) { (void)it, accx = 0; }
OPERATION(read_accx) { A(SCALAR) = (uint32_t)accx; }

OPERATION(dot_product)
{
    const int8_t *const x = Q(LEFT)->s8, *const y = Q(RIGHT)->s8;
    int32_t sum = 0;
#pragma unroll
    for (int i = 0; i < 16; i++) {
        sum += x[i] * y[i];
    }
    accx = saturated(accx + sum, 40);
}

/* QACC, whose lanes have 20 bits for each byte of a vector's lane. */

static int64_t sum_in(int bytes, int i)
{
    return bytes == 1 ? qacc[i] : (int64_t)((uint64_t)qacc[2 * i + 1] << 20) + (qacc[2 * i] & 0xFFFFF);
}

static void set_sum(int bytes, int i, int64_t value)
{
    if (bytes == 1) {
        qacc[i] = (int32_t)saturated(value, 20);
    } else {
        value = saturated(value, 40);
        qacc[2 * i] = (int32_t)sign_extended((uint64_t)value, 20);
        qacc[2 * i + 1] = (int32_t)(value >> 20);
    }
}

#define BY_SUM(name, expression)                                     \
    OPERATION(name)                                                  \
    {                                                                \
        const int bytes = LANE_BYTES;                                \
        EACH_LANE {                                                  \
            set_sum(bytes, i, expression);                           \
        }                                                            \
    }
BY_SUM(zero_qacc, 0)
BY_SUM(accumulate, sum_in(bytes, i) + lane(Q(LEFT), bytes, i) * lane(Q(RIGHT), bytes, i))
BY_SUM(accumulate_by_one, sum_in(bytes, i) + lane(Q(LEFT), bytes, i) * lane(Q(RIGHT), bytes, it->operand[LANE]))

OPERATION(shift_qacc)
{
    EACH_LANE {
        const int64_t shifted = sum_in(LANE_BYTES, i) >> (A(SOURCE) & 63);
        set_sum(LANE_BYTES, i, shifted);
        set_lane(Q(RESULT), LANE_BYTES, i, (int32_t)saturated(shifted, 8 * LANE_BYTES));
    }
}

/* Memory. An access drops the low bits of its address, and takes no fault. */

#define BYTES it->opcode->access_bytes
#define PLACE ((vector *)(A(SOURCE) & -BYTES))

OPERATION(load) { copy(Q(MOVED), PLACE); }
OPERATION(store) { copy(PLACE, Q(MOVED)); }
OPERATION(load_low) { Q(MOVED)->s32[0] = PLACE->s32[0], Q(MOVED)->s32[1] = PLACE->s32[1]; }
OPERATION(load_high) { Q(MOVED)->s32[2] = PLACE->s32[0], Q(MOVED)->s32[3] = PLACE->s32[1]; }
OPERATION(store_low) { PLACE->s32[0] = Q(MOVED)->s32[0], PLACE->s32[1] = Q(MOVED)->s32[1]; }
OPERATION(store_high) { PLACE->s32[0] = Q(MOVED)->s32[2], PLACE->s32[1] = Q(MOVED)->s32[3]; }

OPERATION(load_and_note_offset)
{
    load(it);
    sar_byte = A(SOURCE) & 15;
}

OPERATION(broadcast)
{
    const int8_t *const from = (const int8_t *)PLACE;
    for (uint32_t i = 0; i < 16; i++) {
        Q(MOVED)->s8[i] = from[i & (BYTES - 1)];
    }
}

/* Stores QACC's bits as they are, from its byte `first` on. A lane of 20 bits is five nibbles. */
static void store_qacc(const struct instruction *it, uint32_t first)
{
    for (uint32_t i = 0; i < BYTES; i++) {
        const uint32_t low = 2 * (first + i), high = low + 1;
        PLACE->s8[i] = (int8_t)((qacc[low / 5] >> low % 5 * 4 & 15) | (qacc[high / 5] >> high % 5 * 4 & 15) << 4);
    }
}

/* Each half of QACC has 20 bytes, which are stored as 16 and then 4. */
OPERATION(store_qacc_l) { store_qacc(it, BYTES == 16 ? 0 : 16); }
OPERATION(store_qacc_h) { store_qacc(it, BYTES == 16 ? 20 : 36); }
