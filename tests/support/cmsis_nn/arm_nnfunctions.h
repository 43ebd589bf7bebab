/* Stands in for CMSIS-NN, as far as the checks in the generated C go. It computes no layer. */
#include <stdint.h>

enum { ARM_CMSIS_NN_ARG_ERROR = -1 };

typedef struct { void *buf; int32_t size; } cmsis_nn_context;
typedef struct { int32_t n, h, w, c; } cmsis_nn_dims;
typedef struct { int32_t *multipliers, *shifts; } cmsis_nn_per_channel_quant_params;
typedef struct { int32_t multiplier, shift; } cmsis_nn_per_tensor_quant_params;
typedef struct {
    int32_t input_offset, output_offset, ch_mult, stride[2], padding[2], dilation[2], activation[2];
} cmsis_nn_conv_params, cmsis_nn_dw_conv_params, cmsis_nn_fc_params, cmsis_nn_pool_params;
#ifndef BEFORE_7
typedef int cmsis_nn_quant_params;
#endif

/* The test's program defines these. */
extern int32_t wanted_bytes;
extern int rounds_once;
int layer(const cmsis_nn_context *context, ...);

#define arm_avgpool_s8 layer
#define arm_convolve_wrapper_s8 layer
#define arm_depthwise_conv_wrapper_s8 layer
#define arm_fully_connected_per_channel_s8 layer
#define arm_fully_connected_s8 layer
#define arm_elementwise_add_s8(...) layer(0, __VA_ARGS__)

#define arm_avgpool_s8_get_buffer_size(...) wanted_bytes
#define arm_convolve_wrapper_s8_get_buffer_size(...) wanted_bytes
#define arm_depthwise_conv_wrapper_s8_get_buffer_size(...) wanted_bytes
#define arm_fully_connected_s8_get_buffer_size(...) wanted_bytes

/* For one positive product, with no offsets or clamp, and a shift to the right. */
static inline int arm_elementwise_mul_s8(const int8_t *a, const int8_t *b, int a_offset,
    int b_offset, int8_t *out, int out_offset, int multiplier, int shift, ...)
{
    const int64_t exact = (int64_t)(*a + a_offset) * (*b + b_offset) * multiplier;
    const int64_t high = (exact + (rounds_once ? 0 : 1 << 30)) >> 31;
    *out = (int8_t)(((high + (1 << -shift) / 2) >> -shift) + out_offset);
    return 0;
}
