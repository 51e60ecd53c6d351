// The floor: plain copies that read and write as many bytes as an operator does. There are several,
// because the fastest depends on the size and the machine; the caller races them.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace {

constexpr int64_t kLine = 64;
constexpr int64_t kPrefetchDistance = 2048;

enum class Method : int32_t { memcpy, cached, streaming, streaming_with_prefetch };

/// `reads` streams are merged into one value, which goes to `writes` streams. Each is `length`
/// bytes long and follows the one before.
struct Streams {
  const char* from;
  char* to;
  int64_t reads;
  int64_t writes;
  int64_t length;
};

#if defined(__x86_64__)
struct Baseline {
  using Vector = __m128i;
  static void stream(Vector* to, const Vector& value) { _mm_stream_si128(to, value); }
};
struct Avx2 {
  using Vector = __m256i;
  [[gnu::target("avx2")]] static void stream(Vector* to, const Vector& value) {
    _mm256_stream_si256(to, value);
  }
};
struct Avx512 {
  using Vector = __m512i;
  [[gnu::target("avx512f")]] static void stream(Vector* to, const Vector& value) {
    _mm512_stream_si512(to, value);
  }
};
#else
/// Arm's cores detect a run of whole-line stores and stream it by themselves.
struct Baseline {
  using Vector [[gnu::vector_size(16), gnu::may_alias]] = int64_t;
  static void stream(Vector* to, const Vector& value) { *to = value; }
};
#endif

template <class Isa, Method kMethod>
void copy_range(const Streams streams, int64_t begin, int64_t end) {
  using Vector = typename Isa::Vector;
  for (int64_t at = begin; at < end; at += sizeof(Vector)) {
    Vector value{};
    for (int64_t read = 0; read < streams.reads; ++read) {
      const char* from = streams.from + read * streams.length + at;
      if (kMethod == Method::streaming_with_prefetch) __builtin_prefetch(from + kPrefetchDistance);
      value |= *reinterpret_cast<const Vector*>(from);
    }
    for (int64_t write = 0; write < streams.writes; ++write) {
      auto* to = reinterpret_cast<Vector*>(streams.to + write * streams.length + at);
      if (kMethod == Method::cached) {
        *to = value;
      } else {
        Isa::stream(to, value);
      }
    }
  }
}

/// Constant counts of streams let the compiler drop the inner loops in the common cases.
template <class Isa, Method kMethod>
void copy_range_unrolled(const Streams& s, int64_t begin, int64_t end) {
  const auto with = [&](int64_t reads, int64_t writes) {
    if (s.reads != reads || s.writes != writes) return false;
    copy_range<Isa, kMethod>({s.from, s.to, reads, writes, s.length}, begin, end);
    return true;
  };
  if (with(1, 1) || with(2, 1) || with(3, 1) || with(4, 1) || with(1, 2)) return;
  copy_range<Isa, kMethod>(s, begin, end);
}

template <class Isa>
void copy_with(Method method, const Streams& streams, int64_t begin, int64_t end) {
  if (method == Method::cached) {
    copy_range_unrolled<Isa, Method::cached>(streams, begin, end);
  } else if (method == Method::streaming) {
    copy_range_unrolled<Isa, Method::streaming>(streams, begin, end);
  } else {
    copy_range_unrolled<Isa, Method::streaming_with_prefetch>(streams, begin, end);
  }
}

#if defined(__x86_64__)
[[gnu::target("avx512f"), gnu::flatten]] void copy_avx512(Method method, const Streams& streams,
                                                          int64_t begin, int64_t end) {
  copy_with<Avx512>(method, streams, begin, end);
}

[[gnu::target("avx2"), gnu::flatten]] void copy_avx2(Method method, const Streams& streams,
                                                     int64_t begin, int64_t end) {
  copy_with<Avx2>(method, streams, begin, end);
}
#endif

void copy_widest(Method method, const Streams& streams, int64_t begin, int64_t end) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) {
    copy_avx512(method, streams, begin, end);
  } else if (__builtin_cpu_supports("avx2")) {
    copy_avx2(method, streams, begin, end);
  } else {
    copy_with<Baseline>(method, streams, begin, end);
  }
  if (method != Method::cached) _mm_sfence();
#else
  copy_with<Baseline>(method, streams, begin, end);
#endif
}

/// Merging more streams than this is slower than one scan, which a source with no zero byte gets.
constexpr int64_t kMostStreams = 64;

/// One of `shares` equal parts of the whole copy.
void copy_share(Method method, const char* from, int64_t read, char* to, int64_t written,
                int64_t share, int64_t shares) {
  const auto edge = [&](int64_t length, int64_t n) { return length / kLine * n / shares * kLine; };
  const int64_t longer = std::max(read, written);
  const int64_t shorter = std::min(read, written);
  if (read > kMostStreams * written) {
    const int64_t begin = edge(read, share);
    const void* zero = std::memchr(from + begin, 0, edge(read, share + 1) - begin);
    std::memset(to + edge(written, share), zero == nullptr ? 1 : 2,
                edge(written, share + 1) - edge(written, share));
    return;
  }
  if (method == Method::memcpy) {
    const int64_t begin = edge(longer, share);
    std::memcpy(to + begin, from + begin, edge(longer, share + 1) - begin);
    return;
  }
  // The longer side is not a whole multiple of the shorter, so one part has one more stream.
  const int64_t fan = longer / shorter;
  const int64_t extra = longer % shorter;
  for (const auto& [count, length] : {std::pair{fan, shorter - extra}, std::pair{fan + 1, extra}}) {
    const Streams streams{from, to, read > written ? count : 1, read > written ? 1 : count, length};
    copy_widest(method, streams, edge(length, share), edge(length, share + 1));
    from += streams.reads * length;
    to += streams.writes * length;
  }
}

}  // namespace

/// Copies `repeats` times. The buffers and both counts are aligned to 64 bytes, and the counts are
/// positive. For memcpy, each buffer holds the larger of them.
extern "C" [[gnu::visibility("default")]] void mortar_floor(int32_t method, int32_t threads,
                                                            const char* from, int64_t read,
                                                            char* to, int64_t written,
                                                            int64_t repeats) {
  for (int64_t repeat = 0; repeat < repeats; ++repeat) {
    if (threads == 1) {
      copy_share(Method{method}, from, read, to, written, 0, 1);
    } else {
#pragma omp parallel for num_threads(threads) schedule(static)
      for (int share = 0; share < threads; ++share) {
        copy_share(Method{method}, from, read, to, written, share, threads);
      }
    }
    asm volatile("" ::: "memory");  // Keeps the compiler from merging the repeats.
  }
}
