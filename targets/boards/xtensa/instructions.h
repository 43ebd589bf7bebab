/* What MULSH, MULUH and the ESP32-S3's vector instructions do, by the chapter "Processor Instruction
   Extensions" of its Technical Reference Manual. Only traps.c includes this. */

/* The parts that an instruction's operands play. */
enum role {
    RESULT, LEFT, RIGHT, /* Vectors that are computed with. */
    MOVED,               /* The vector that is loaded or stored. */
    LOW, HIGH,           /* The pair of vectors that is shifted by SAR_BYTE. */
    SCALAR,              /* An address register that gets a result. */
    ADDRESS, STRIDE,     /* Address registers that are read: a pointer and its step, or two values. */
    STEP, LANE,          /* Numbers: accesses to move the pointer by, and the index of a lane. */
    ROLES
};

struct instruction;
typedef void operation(const struct instruction *);

struct opcode {
    /* Its bits, where every operand is 0. */
    uint32_t word;
    /* Its operands, as flags that FIELDS defines. */
    uint64_t fields;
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
    const uint32_t x = A(ADDRESS), y = A(STRIDE);
    /* Without `volatile`, clang sees a long product in this, and calls a library for it. */
    const volatile uint32_t first = (x >> 16) * (y & 0xFFFF) + ((x & 0xFFFF) * (y & 0xFFFF) >> 16);
    const uint32_t second = (x & 0xFFFF) * (y >> 16) + (first & 0xFFFF);
    A(SCALAR) = (x >> 16) * (y >> 16) + (first >> 16) + (second >> 16);
}

OPERATION(mulsh)
{
    const uint32_t x = A(ADDRESS), y = A(STRIDE);
    muluh(it);
    A(SCALAR) -= (x >> 31) * y + (y >> 31) * x;
}

OPERATION(lane_to_scalar) { A(SCALAR) = (uint32_t)Q(LEFT)->s32[it->operand[LANE]]; }
OPERATION(scalar_to_lane) { Q(RESULT)->s32[it->operand[LANE]] = (int32_t)A(ADDRESS); }
OPERATION(set_sar_byte) { sar_byte = A(ADDRESS) & 15; }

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
BY_LANE(move, x)
BY_LANE(bit_and, x & y)
BY_LANE(bit_or, x | y)
BY_LANE(bit_xor, x ^ y)
BY_LANE(bit_not, ~x)
BY_LANE(add, saturated((int64_t)x + y, 8 * LANE_BYTES))
BY_LANE(subtract, saturated((int64_t)x - y, 8 * LANE_BYTES))
BY_LANE(multiply, (int64_t)(x * y) >> trap->sar)
BY_LANE(maximum, x > y ? x : y)
BY_LANE(minimum, x < y ? x : y)
BY_LANE(equal, -(x == y))
BY_LANE(greater, -(x > y))
BY_LANE(less, -(x < y))
BY_LANE(shift_left, (uint64_t)x << trap->sar)
BY_LANE(shift_right, (int64_t)x >> trap->sar)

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

/* Sets `to` to the 16 bytes that start SAR_BYTE bytes into the pair. */
static void align(const struct instruction *it, vector *to)
{
    vector joined;
    for (uint32_t i = 0, from = sar_byte; i < 16; i++, from++) {
        joined.s8[i] = from < 16 ? Q(LOW)->s8[from] : Q(HIGH)->s8[from - 16];
    }
    copy(to, &joined);
}

OPERATION(funnel) { align(it, Q(RESULT)); }

OPERATION(funnel_and_move)
{
    funnel(it);
    copy(Q(LOW), Q(HIGH));
}

/* ACCX. */

OPERATION(zero_accx) { (void)it, accx = 0; }
OPERATION(read_accx) { A(SCALAR) = (uint32_t)accx; }

OPERATION(shift_accx)
{
    accx >>= A(ADDRESS) & 63;
    A(SCALAR) = (uint32_t)saturated(accx, 32);
}

OPERATION(dot_bytes)
{
    const int8_t *const x = Q(LEFT)->s8, *const y = Q(RIGHT)->s8;
    int32_t sum = 0;
#pragma unroll
    for (int i = 0; i < 16; i++) {
        sum += x[i] * y[i];
    }
    accx = saturated(accx + sum, 40);
}

OPERATION(dot_halves)
{
    int64_t sum = accx;
    for (int i = 0; i < 8; i++) {
        sum += Q(LEFT)->s16[i] * Q(RIGHT)->s16[i];
    }
    accx = saturated(sum, 40);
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
BY_SUM(set_qacc, lane(Q(LEFT), bytes, i))
BY_SUM(accumulate, sum_in(bytes, i) + lane(Q(LEFT), bytes, i) * lane(Q(RIGHT), bytes, i))
BY_SUM(accumulate_by_one, sum_in(bytes, i) + lane(Q(LEFT), bytes, i) * lane(Q(RIGHT), bytes, it->operand[LANE]))

OPERATION(shift_qacc)
{
    EACH_LANE {
        const int64_t shifted = sum_in(LANE_BYTES, i) >> (A(ADDRESS) & (LANE_BYTES == 1 ? 31 : 63));
        set_sum(LANE_BYTES, i, shifted);
        set_lane(Q(RESULT), LANE_BYTES, i, (int32_t)saturated(shifted, 8 * LANE_BYTES));
    }
}

/* Memory. An access drops the low bits of its address, and takes no fault. */

#define BYTES it->opcode->access_bytes
#define PLACE ((vector *)(A(ADDRESS) & -BYTES))

OPERATION(load) { copy(Q(MOVED), PLACE); }
OPERATION(store) { copy(PLACE, Q(MOVED)); }
OPERATION(load_low) { Q(MOVED)->s32[0] = PLACE->s32[0], Q(MOVED)->s32[1] = PLACE->s32[1]; }
OPERATION(load_high) { Q(MOVED)->s32[2] = PLACE->s32[0], Q(MOVED)->s32[3] = PLACE->s32[1]; }
OPERATION(store_low) { PLACE->s32[0] = Q(MOVED)->s32[0], PLACE->s32[1] = Q(MOVED)->s32[1]; }
OPERATION(store_high) { PLACE->s32[0] = Q(MOVED)->s32[2], PLACE->s32[1] = Q(MOVED)->s32[3]; }

OPERATION(load_and_note_offset)
{
    load(it);
    sar_byte = A(ADDRESS) & 15;
}

OPERATION(broadcast)
{
    const int8_t *const from = (const int8_t *)PLACE;
    for (uint32_t i = 0; i < 16; i++) {
        Q(MOVED)->s8[i] = from[i & (BYTES - 1)];
    }
}

OPERATION(load_qacc)
{
    EACH_LANE {
        set_sum(LANE_BYTES, i, lane(PLACE, LANE_BYTES, i));
    }
}

/* Moves QACC's bits as they are, a nibble at a time. `first` is the index of a byte of its 40. */
static void move_qacc(const struct instruction *it, uint32_t first, int stores)
{
    uint8_t *const place = (uint8_t *)PLACE;
    for (uint32_t i = 0; i < 2 * BYTES; i++) {
        const uint32_t nibble = 2 * first + i, in_lane = nibble % 5 * 4, in_byte = i % 2 * 4;
        const uint32_t sum = (uint32_t)qacc[nibble / 5], byte = place[i / 2];
        if (stores) {
            place[i / 2] = (uint8_t)((byte & ~(15u << in_byte)) | (sum >> in_lane & 15) << in_byte);
        } else {
            const uint32_t bits = (sum & ~(15u << in_lane)) | (byte >> in_byte & 15) << in_lane;
            qacc[nibble / 5] = (int32_t)sign_extended(bits, 20);
        }
    }
}

/* Each half of QACC has 20 bytes, which move as 16 and then 4. */
OPERATION(load_qacc_l) { move_qacc(it, BYTES == 16 ? 0 : 16, 0); }
OPERATION(load_qacc_h) { move_qacc(it, BYTES == 16 ? 20 : 36, 0); }
OPERATION(store_qacc_l) { move_qacc(it, BYTES == 16 ? 0 : 16, 1); }
OPERATION(store_qacc_h) { move_qacc(it, BYTES == 16 ? 20 : 36, 1); }
