// The formats of quantized matrices and state. docs/guide/quantization.md defines them.

#pragma once

#include <cstdint>
#include <string_view>

namespace berth::runtime {

/// The elements of a row that share a scale.
inline constexpr int64_t quantizationBlock = 64;

/// An 8-bit optimizer keeps the state of a smaller tensor in f32.
inline constexpr int64_t fewestCodedElements = 4096;

/// Of its codes; 0 if there is no such format.
constexpr int64_t bytesPerBlock(std::string_view format) {
  bool isFourBit = format == "nf4" || format == "fp4";
  return format == "int8" ? quantizationBlock : isFourBit ? quantizationBlock / 2 : 0;
}

struct Levels {
  float of[16];
};

/// From Dettmers et al., "QLoRA: Efficient Finetuning of Quantized LLMs" (2023), appendix E.
inline constexpr Levels nf4Levels = {{-1.0F, -0.696192801F, -0.525073051F, -0.394917488F,
                                      -0.284441382F, -0.18477343F, -0.0910500363F, 0.0F,
                                      0.0795802996F, 0.160930201F, 0.246112302F, 0.337915242F,
                                      0.440709829F, 0.562617004F, 0.722956836F, 1.0F}};

/// A sign, two bits of exponent and one of mantissa, over the largest of them, as in bitsandbytes.
inline constexpr Levels fp4Levels = {{0.0F, 0.0625F / 12, 8.0F / 12, 1.0F, 4.0F / 12, 0.5F,
                                      2.0F / 12, 0.25F, 0.0F, -0.0625F / 12, -8.0F / 12, -1.0F,
                                      -4.0F / 12, -0.5F, -2.0F / 12, -0.25F}};

constexpr const Levels &fourBitLevels(bool fp4) { return fp4 ? fp4Levels : nf4Levels; }

} // namespace berth::runtime
