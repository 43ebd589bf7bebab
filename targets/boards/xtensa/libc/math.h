/* The part of the standard header that generated C uses. */
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define isfinite(x) __builtin_isfinite(x)
#define isinf(x) __builtin_isinf(x)
#define isnan(x) __builtin_isnan(x)

float atanf(float x);
float ceilf(float x);
float cosf(float x);
float erfcf(float x);
float expf(float x);
float expm1f(float x);
float floorf(float x);
float fmodf(float x, float y);
float logf(float x);
float powf(float x, float y);
float rintf(float x);
float roundf(float x);
float sinf(float x);
float sqrtf(float x);
float tanhf(float x);
