/// mortar's C99 interface. Each mortar_NAME is mortar::NAME of mortar.hpp, whose headers give the
/// formulas, the shapes and the rules for views. What differs in C:
///
/// - A call returns a status, and mortar_last_error() gives the message. Nothing throws.
/// - A null pointer stands for a zeroed struct: an absent view, default options, no rotation.
/// - Zero is the default of every field. Values with no safe default, such as eps, are arguments.
///
///     mortar_view x = MORTAR_VIEW(data, MORTAR_BF16, tokens, 4096);
///     if (mortar_rms_norm(&x, NULL, 1e-6F, &x, NULL, NULL)) puts(mortar_last_error());
#ifndef MORTAR_MORTAR_H_
#define MORTAR_MORTAR_H_

// NOLINTBEGIN(modernize-*,readability-identifier-naming): this header is C.
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// Enumerations travel as fixed-width integers, so that no compiler option changes the ABI.

typedef int32_t mortar_status;
enum {
  MORTAR_OK,
  MORTAR_BAD_INPUT,     ///< The call was refused, and wrote nothing.
  MORTAR_DEVICE_ERROR,  ///< The GPU runtime refused a request.
  MORTAR_OUT_OF_MEMORY,
  MORTAR_OTHER_ERROR,  ///< Any other exception, such as one from your own parallel_for.
};

/// The message of this thread's latest failure, or "". It lasts until the thread's next failure.
const char* mortar_last_error(void);

// Views

typedef int32_t mortar_dtype;
enum {
  MORTAR_F32,
  MORTAR_F16,
  MORTAR_BF16,
  MORTAR_E4M3,
  MORTAR_E4M3FNUZ,
  MORTAR_E5M2,
  MORTAR_E2M1X2,
  MORTAR_E8M0,
  MORTAR_I8,
  MORTAR_U8,
  MORTAR_I32,
  MORTAR_I64,
};

typedef int32_t mortar_device;
#define MORTAR_CPU 0
#define MORTAR_GPU(index) ((index) + 1)

#define MORTAR_MAX_RANK 5

/// A strided window on memory that you own. With no data and a rank of 0, it is absent.
typedef struct mortar_view {
  void* data;  ///< Written only where the view is an output.
  mortar_dtype dtype;
  mortar_device device;
  int32_t rank;
  int64_t shape[MORTAR_MAX_RANK];
  int64_t strides[MORTAR_MAX_RANK];  ///< In elements.
} mortar_view;

/// A row-major view of CPU memory; set `device` afterwards for a GPU's. If there can be no such
/// view, the result is one that every call refuses.
mortar_view mortar_contiguous(const void* data, mortar_dtype dtype, int32_t rank,
                              const int64_t* shape);

/// mortar_contiguous with the sizes as arguments. For C only: C++ has no compound literals.
#define MORTAR_VIEW(data, dtype, ...)                                                           \
  mortar_contiguous(data, dtype, (int32_t)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), \
                    (int64_t[]){__VA_ARGS__})

/// Each reshapes `view` into `result`, which may be `view` itself. No data moves.
mortar_status mortar_slice(const mortar_view* view, int32_t axis, int64_t begin, int64_t end,
                           int64_t step, mortar_view* result);
mortar_status mortar_select(const mortar_view* view, int32_t axis, int64_t index,
                            mortar_view* result);
mortar_status mortar_transpose(const mortar_view* view, int32_t first, int32_t second,
                               mortar_view* result);
mortar_status mortar_unflatten(const mortar_view* view, int32_t axis, int64_t outer, int64_t inner,
                               mortar_view* result);

/// For filling and reading 16-bit buffers on the host. They round to nearest even.
uint16_t mortar_to_f16(float value);
uint16_t mortar_to_bf16(float value);
float mortar_from_f16(uint16_t bits);
float mortar_from_bf16(uint16_t bits);

// Runtime

typedef void (*mortar_task_range)(int64_t begin, int64_t end, void* closure);

/// Calls `run` on ranges that cover [0, tasks) once, on any threads, and returns when all are done.
typedef void (*mortar_parallel_for)(int64_t tasks, mortar_task_range run, void* closure,
                                    void* pool);

typedef struct mortar_context {
  void* stream;                      ///< A cudaStream_t or hipStream_t.
  int32_t threads;                   ///< The most CPU threads; 0 is mortar_default_threads().
  mortar_parallel_for parallel_for;  ///< Your own thread pool, in place of oneTBB's.
  void* pool;
} mortar_context;

const char* mortar_version(void);
/// Null, with a message, when MORTAR_ISA names a path that is unknown or that the processor lacks.
const char* mortar_instruction_set(void);
int32_t mortar_default_threads(void);
const char* mortar_gpu_backend(void);
int32_t mortar_gpu_count(void);
mortar_status mortar_synchronize(mortar_device device);
mortar_status mortar_synchronize_all(void);

/// A preset, with any flags added or removed: Gemma is MORTAR_EAGER & ~MORTAR_ROUND_NORM.
/// Zero means MORTAR_STAGED, so the presets carry a bit that keeps them from being zero.
typedef uint32_t mortar_rounding;
enum {
  MORTAR_ROUND_NORM = 1,
  MORTAR_ROUND_ROPE = 2,
  MORTAR_ROUND_GATE = 4,
  MORTAR_ROUND_RESIDUAL = 8,
  MORTAR_ROUND_HANDOFF = 16,

  MORTAR_ONCE = 1 << 30,
  MORTAR_STAGED = MORTAR_ONCE | MORTAR_ROUND_GATE | MORTAR_ROUND_RESIDUAL | MORTAR_ROUND_HANDOFF,
  MORTAR_EAGER = MORTAR_STAGED | MORTAR_ROUND_NORM | MORTAR_ROUND_ROPE,
};

// Quantisation (quantize.hpp)

typedef int32_t mortar_format;
enum {
  MORTAR_FORMAT_E4M3,
  MORTAR_FORMAT_E4M3FNUZ,
  MORTAR_FORMAT_E5M2,
  MORTAR_FORMAT_INT8,
  MORTAR_FORMAT_MXFP8,
  MORTAR_FORMAT_MXFP4,
  MORTAR_FORMAT_NVFP4,
};

typedef int32_t mortar_scale_layout;
enum { MORTAR_SCALES_PLAIN, MORTAR_SCALES_SWIZZLED, MORTAR_SCALES_PACKED };

enum { MORTAR_GROUP_OF_FORMAT = 0, MORTAR_GROUP_ROW = -1, MORTAR_GROUP_STATIC = -2 };

typedef struct mortar_quant {
  mortar_format format;
  int64_t group;  ///< A count of elements, or a MORTAR_GROUP constant.
  bool pow2;
  float amax_floor;  ///< 0 means 1e-10. FLT_MIN has the effect of no floor.
  float max_code;
  bool ocp;
  mortar_scale_layout scale_layout;
} mortar_quant;

/// A scale that you supply: a number, or an f32 view that is read when the kernel runs.
typedef struct mortar_scale {
  float number;  ///< 0 means none.
  mortar_view tensor;
} mortar_scale;

typedef struct mortar_quantized {
  mortar_quant quant;
  mortar_view codes;
  mortar_view scales;  ///< Absent with MORTAR_GROUP_STATIC.
  mortar_scale scale;  ///< With MORTAR_GROUP_STATIC and NVFP4 only.
} mortar_quantized;

mortar_status mortar_quantize(const mortar_view* x, const mortar_quantized* out,
                              const mortar_context* context);

mortar_status mortar_dequantize(const mortar_quantized* x, const mortar_view* out,
                                const mortar_context* context);

// Norms (norm.hpp)

typedef struct mortar_residual {
  mortar_view in;
  mortar_view out;  ///< If absent, `in` is updated in place.
} mortar_residual;

typedef struct mortar_rms_norm_options {
  float weight_offset;
  mortar_residual residual;
  mortar_rounding rounding;
} mortar_rms_norm_options;

typedef struct mortar_layer_norm_options {
  mortar_residual residual;
  mortar_rounding rounding;
} mortar_layer_norm_options;

mortar_status mortar_rms_norm(const mortar_view* x, const mortar_view* weight, float eps,
                              const mortar_view* out, const mortar_rms_norm_options* options,
                              const mortar_context* context);

mortar_status mortar_layer_norm(const mortar_view* x, const mortar_view* weight,
                                const mortar_view* bias, float eps, const mortar_view* out,
                                const mortar_layer_norm_options* options,
                                const mortar_context* context);

mortar_status mortar_rms_norm_quantize(const mortar_view* x, const mortar_view* weight, float eps,
                                       const mortar_quantized* out,
                                       const mortar_rms_norm_options* options,
                                       const mortar_context* context);

mortar_status mortar_layer_norm_quantize(const mortar_view* x, const mortar_view* weight,
                                         const mortar_view* bias, float eps,
                                         const mortar_quantized* out,
                                         const mortar_layer_norm_options* options,
                                         const mortar_context* context);

// Gated activations (activation.hpp)

typedef int32_t mortar_activation;
enum { MORTAR_SILU, MORTAR_GELU, MORTAR_GELU_TANH, MORTAR_RELU2 };

typedef struct mortar_gate_options {
  float limit;  ///< 0 means none.
  float alpha;  ///< 0 means 1.
  float up_bias;
  mortar_view counts;
  mortar_rounding rounding;
} mortar_gate_options;

mortar_status mortar_gated_activation(const mortar_view* gate, const mortar_view* up,
                                      mortar_activation activation, const mortar_view* out,
                                      const mortar_gate_options* options,
                                      const mortar_context* context);

mortar_status mortar_gated_activation_quantize(const mortar_view* gate, const mortar_view* up,
                                               mortar_activation activation,
                                               const mortar_quantized* out,
                                               const mortar_gate_options* options,
                                               const mortar_context* context);

// RoPE (rope.hpp)

/// Zero is refused, because the wrong pairing fails silently.
typedef int32_t mortar_pairing;
enum { MORTAR_NEOX = 1, MORTAR_INTERLEAVED };

typedef int32_t mortar_section_layout;
enum { MORTAR_SECTIONS_CHUNKED, MORTAR_SECTIONS_INTERLEAVED };

typedef struct mortar_rope {
  mortar_view cos;
  mortar_view sin;
  int64_t dim;
  mortar_pairing pairing;
  int64_t offset;
  bool inverse;
  int64_t sections[3];
  mortar_section_layout section_layout;
} mortar_rope;

typedef struct mortar_rope_options {
  mortar_rounding rounding;
} mortar_rope_options;

typedef struct mortar_qk_norm_options {
  float weight_offset;
  mortar_rounding rounding;
} mortar_qk_norm_options;

mortar_status mortar_apply_rope(const mortar_view* q, const mortar_view* k, const mortar_rope* rope,
                                const mortar_view* positions, const mortar_view* q_out,
                                const mortar_view* k_out, const mortar_rope_options* options,
                                const mortar_context* context);

mortar_status mortar_qk_norm_rope(const mortar_view* q, const mortar_view* k,
                                  const mortar_view* q_weight, const mortar_view* k_weight,
                                  float eps, const mortar_rope* rope, const mortar_view* positions,
                                  const mortar_view* q_out, const mortar_view* k_out,
                                  const mortar_qk_norm_options* options,
                                  const mortar_context* context);

// Paged KV caches (kv_cache.hpp)

typedef struct mortar_kv_cache {
  mortar_view k;
  mortar_view v;
  mortar_scale k_scale;
  mortar_scale v_scale;
  bool padded;
} mortar_kv_cache;

typedef struct mortar_sequences {
  mortar_view block_table;
  mortar_view cumulative_lengths;
} mortar_sequences;

mortar_status mortar_write_kv_cache(const mortar_view* k, const mortar_view* v,
                                    const mortar_kv_cache* cache, const mortar_view* slots,
                                    const mortar_context* context);

mortar_status mortar_qk_norm_rope_cache(
    const mortar_view* q, const mortar_view* k, const mortar_view* v, const mortar_view* q_weight,
    const mortar_view* k_weight, float eps, const mortar_rope* rope, const mortar_view* positions,
    const mortar_kv_cache* cache, const mortar_view* slots, const mortar_view* q_out,
    const mortar_view* k_out, const mortar_qk_norm_options* options, const mortar_context* context);

mortar_status mortar_gather_kv_cache(const mortar_view* cache, const mortar_sequences* sequences,
                                     const mortar_view* out, const mortar_scale* scale,
                                     const mortar_context* context);

// DeepSeek (deepseek.hpp)

typedef struct mortar_mla_options {
  mortar_scale scale;
  mortar_rounding rounding;
  bool no_pow2;  ///< Leaves FlashMLA's scales as they are, not raised to powers of two.
  bool padded;
} mortar_mla_options;

typedef struct mortar_indexer_format {
  mortar_format format;
  bool no_pow2;  ///< Leaves scales as they are, not raised to powers of two.
  bool preshuffle;
  bool padded;
} mortar_indexer_format;

typedef struct mortar_indexer_options {
  mortar_indexer_format cache_format;
  bool hadamard;
  mortar_rounding rounding;
} mortar_indexer_options;

mortar_status mortar_mla_norm_rope_cache(const mortar_view* latent, const mortar_view* k_rope,
                                         const mortar_view* weight, float eps,
                                         const mortar_rope* rope, const mortar_view* positions,
                                         const mortar_view* cache, const mortar_view* slots,
                                         const mortar_mla_options* options,
                                         const mortar_context* context);

mortar_status mortar_indexer_rope_quantize_cache(
    const mortar_view* q, const mortar_view* k, const mortar_view* head_weights,
    float weights_scale, const mortar_view* k_weight, const mortar_view* k_bias, float eps,
    const mortar_rope* rope, const mortar_view* positions, const mortar_view* cache,
    const mortar_view* slots, const mortar_view* q_codes, const mortar_view* weights,
    const mortar_indexer_options* options, const mortar_context* context);

mortar_status mortar_write_indexer_cache(const mortar_view* k, const mortar_view* cache,
                                         const mortar_view* slots,
                                         const mortar_indexer_format* format,
                                         const mortar_context* context);

mortar_status mortar_gather_indexer_cache(const mortar_view* cache,
                                          const mortar_sequences* sequences,
                                          const mortar_view* codes, const mortar_view* scales,
                                          const mortar_indexer_format* format,
                                          const mortar_context* context);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*,readability-identifier-naming)

#endif  // MORTAR_MORTAR_H_
