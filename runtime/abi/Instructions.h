// Which optional instructions a source file is built for, and whether this CPU has them.
//
// All here has internal linkage, on purpose: the table differs with each file's flags, and the
// linker must not give portable code a copy of the check that was built for a newer CPU.

#pragma once

#include "runtime/abi/Status.h"

#include <cstdint>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace berth::runtime {

#ifdef __x86_64__
namespace x86 {

enum Register : uint8_t { Eax, Ebx, Ecx, Edx };

/// The registers that the operating system must save, as bits of XCR0.
enum State : uint32_t { Plain = 0, Ymm = 0x6, Zmm = 0xe6, Apx = 0x80000 };

struct Extension {
  const char *name;
  bool isEnabled;
  uint32_t leaf;
  uint32_t subleaf;
  Register word;
  uint32_t bit;
  State state;
};

// A macro that is not defined keeps its name.
#define BERTH_TEXT(text) #text
#define BERTH_IS_SET(macro) (BERTH_TEXT(macro)[0] == '1')

/// Those that compilers use unasked, or that the routines ask for; the oldest first.
constexpr Extension extensions[] = {
    {"sse3", BERTH_IS_SET(__SSE3__), 1, 0, Ecx, 0, Plain},
    {"ssse3", BERTH_IS_SET(__SSSE3__), 1, 0, Ecx, 9, Plain},
    {"sse4.1", BERTH_IS_SET(__SSE4_1__), 1, 0, Ecx, 19, Plain},
    {"sse4.2", BERTH_IS_SET(__SSE4_2__), 1, 0, Ecx, 20, Plain},
    {"popcnt", BERTH_IS_SET(__POPCNT__), 1, 0, Ecx, 23, Plain},
    {"avx", BERTH_IS_SET(__AVX__), 1, 0, Ecx, 28, Ymm},
    {"avx2", BERTH_IS_SET(__AVX2__), 7, 0, Ebx, 5, Ymm},
    {"fma", BERTH_IS_SET(__FMA__), 1, 0, Ecx, 12, Ymm},
    {"f16c", BERTH_IS_SET(__F16C__), 1, 0, Ecx, 29, Ymm},
    {"movbe", BERTH_IS_SET(__MOVBE__), 1, 0, Ecx, 22, Plain},
    {"bmi", BERTH_IS_SET(__BMI__), 7, 0, Ebx, 3, Plain},
    {"bmi2", BERTH_IS_SET(__BMI2__), 7, 0, Ebx, 8, Plain},
    {"lzcnt", BERTH_IS_SET(__LZCNT__), 0x80000001, 0, Ecx, 5, Plain},
    {"avx512f", BERTH_IS_SET(__AVX512F__), 7, 0, Ebx, 16, Zmm},
    {"avx512dq", BERTH_IS_SET(__AVX512DQ__), 7, 0, Ebx, 17, Zmm},
    {"avx512cd", BERTH_IS_SET(__AVX512CD__), 7, 0, Ebx, 28, Zmm},
    {"avx512bw", BERTH_IS_SET(__AVX512BW__), 7, 0, Ebx, 30, Zmm},
    {"avx512vl", BERTH_IS_SET(__AVX512VL__), 7, 0, Ebx, 31, Zmm},
    {"avx512ifma", BERTH_IS_SET(__AVX512IFMA__), 7, 0, Ebx, 21, Zmm},
    {"avx512vbmi", BERTH_IS_SET(__AVX512VBMI__), 7, 0, Ecx, 1, Zmm},
    {"avx512vbmi2", BERTH_IS_SET(__AVX512VBMI2__), 7, 0, Ecx, 6, Zmm},
    {"avx512vnni", BERTH_IS_SET(__AVX512VNNI__), 7, 0, Ecx, 11, Zmm},
    {"avx512bitalg", BERTH_IS_SET(__AVX512BITALG__), 7, 0, Ecx, 12, Zmm},
    {"avx512vpopcntdq", BERTH_IS_SET(__AVX512VPOPCNTDQ__), 7, 0, Ecx, 14, Zmm},
    {"avx512bf16", BERTH_IS_SET(__AVX512BF16__), 7, 1, Eax, 5, Zmm},
    {"avx512fp16", BERTH_IS_SET(__AVX512FP16__), 7, 0, Edx, 23, Zmm},
    {"gfni", BERTH_IS_SET(__GFNI__), 7, 0, Ecx, 8, Plain},
    {"avxvnni", BERTH_IS_SET(__AVXVNNI__), 7, 1, Eax, 4, Ymm},
    {"avxifma", BERTH_IS_SET(__AVXIFMA__), 7, 1, Eax, 23, Ymm},
    {"avxvnniint8", BERTH_IS_SET(__AVXVNNIINT8__), 7, 1, Edx, 4, Ymm},
    {"avxvnniint16", BERTH_IS_SET(__AVXVNNIINT16__), 7, 1, Edx, 10, Ymm},
    {"avxneconvert", BERTH_IS_SET(__AVXNECONVERT__), 7, 1, Edx, 5, Ymm},
    {"avx10.2", BERTH_IS_SET(__AVX10_2__), 0x24, 0, Ebx, 1, Zmm}, // The low byte is the version.
    {"apx", BERTH_IS_SET(__APX_F__), 7, 1, Edx, 21, Apx},
    {"sse4a", BERTH_IS_SET(__SSE4A__), 0x80000001, 0, Ecx, 6, Plain},
    {"xop", BERTH_IS_SET(__XOP__), 0x80000001, 0, Ecx, 11, Ymm},
    {"fma4", BERTH_IS_SET(__FMA4__), 0x80000001, 0, Ecx, 16, Ymm},
    {"tbm", BERTH_IS_SET(__TBM__), 0x80000001, 0, Ecx, 21, Plain},
};

#undef BERTH_IS_SET
#undef BERTH_TEXT

static inline bool reports(uint32_t leaf, uint32_t subleaf, Register word, uint32_t bit) {
  unsigned words[4] = {};
  __get_cpuid_count(leaf, subleaf, &words[Eax], &words[Ebx], &words[Ecx], &words[Edx]);
  return (words[word] >> bit & 1U) != 0;
}

static inline uint32_t savedState() {
  constexpr uint32_t systemUsesXsave = 27;
  uint32_t low = 0;
  if (reports(1, 0, Ecx, systemUsesXsave))
    asm volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
  return low;
}

} // namespace x86

/// A bit for each extension that the including file may use.
constexpr uint64_t instructionsOfThisFile = [] {
  uint64_t bits = 0;
  for (const x86::Extension &extension : x86::extensions)
    bits |= uint64_t{extension.isEnabled} << (&extension - x86::extensions);
  return bits;
}();

static inline Status requireInstructions(uint64_t bits) {
  uint32_t saved = x86::savedState();
  for (const x86::Extension &e : x86::extensions) {
    if ((bits & 1U) &&
        ((saved & e.state) != e.state || !x86::reports(e.leaf, e.subleaf, e.word, e.bit)))
      return Status::error(BERTH_DEVICE_ERROR,
                           "the kernels were built for %s, which this CPU lacks; build them on "
                           "this machine, or with an older --arch, such as x86-64-v2",
                           e.name);
    bits >>= 1U;
  }
  return {};
}
#else
constexpr uint64_t instructionsOfThisFile = 0;
static inline Status requireInstructions(uint64_t /*bits*/) { return {}; }
#endif

} // namespace berth::runtime
