/* The names of CMSIS-NN's that the audit must know. Nothing is ever compiled against this. */
typedef int cmsis_nn_context, cmsis_nn_dims, cmsis_nn_conv_params, cmsis_nn_dw_conv_params;
typedef int cmsis_nn_fc_params, cmsis_nn_pool_params, cmsis_nn_quant_params;
typedef int cmsis_nn_per_channel_quant_params, cmsis_nn_per_tensor_quant_params;

int arm_avgpool_s8(), arm_convolve_wrapper_s8(), arm_depthwise_conv_wrapper_s8();
int arm_elementwise_add_s8(), arm_elementwise_mul_s8(), arm_fully_connected_per_channel_s8();
int arm_fully_connected_s8(), arm_max_pool_s8(), arm_softmax_s8();
int arm_avgpool_s8_get_buffer_size(), arm_convolve_wrapper_s8_get_buffer_size();
int arm_depthwise_conv_wrapper_s8_get_buffer_size(), arm_fully_connected_s8_get_buffer_size();
