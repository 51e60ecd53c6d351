/// The C constants reach C++ by a cast, so the build stops if the two ever number one differently.
#include "c/convert.hpp"

namespace mortar::c {

static_assert(same(MORTAR_MAX_RANK, kMaxRank));

static_assert(same(MORTAR_F32, DType::f32));
static_assert(same(MORTAR_F16, DType::f16));
static_assert(same(MORTAR_BF16, DType::bf16));
static_assert(same(MORTAR_E4M3, DType::e4m3));
static_assert(same(MORTAR_E4M3FNUZ, DType::e4m3fnuz));
static_assert(same(MORTAR_E5M2, DType::e5m2));
static_assert(same(MORTAR_E2M1X2, DType::e2m1x2));
static_assert(same(MORTAR_E8M0, DType::e8m0));
static_assert(same(MORTAR_I8, DType::i8));
static_assert(same(MORTAR_U8, DType::u8));
static_assert(same(MORTAR_I32, DType::i32));
static_assert(same(MORTAR_I64, DType::i64));

static_assert(same(MORTAR_ROUND_NORM, Rounding::norm));
static_assert(same(MORTAR_ROUND_ROPE, Rounding::rope));
static_assert(same(MORTAR_ROUND_GATE, Rounding::gate));
static_assert(same(MORTAR_ROUND_RESIDUAL, Rounding::residual));
static_assert(same(MORTAR_ROUND_HANDOFF, Rounding::handoff));
static_assert(same(MORTAR_STAGED & ~MORTAR_ONCE, Rounding::staged));
static_assert(same(MORTAR_EAGER & ~MORTAR_ONCE, Rounding::eager));

static_assert(same(MORTAR_GROUP_OF_FORMAT, kFormatGroup));
static_assert(same(MORTAR_GROUP_ROW, kPerRow));
static_assert(same(MORTAR_GROUP_STATIC, kStatic));

}  // namespace mortar::c
