// Size: a count of elements, which may follow from numbers that only a call knows.
//
// It is a polynomial with integer coefficients, in a canonical form. So `==` says that two sizes
// are equal in every call, and `!=` only that they may differ. There is no `<`, since sizes need
// not be ordered: ask what is sure, or compare bounds where any answer would be sound.

#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"

#include <algorithm>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>

namespace berth {

struct Atom;
struct Polynomial;

class Size {
public:
  struct Term {
    int64_t coefficient = 1;
    /// Sorted, with repeats for a power.
    llvm::SmallVector<const Atom *, 2> atoms = {};
  };
  using Terms = llvm::SmallVector<Term, 4>;
  struct Division;
  /// Bounds try each value of a headroom.
  static constexpr int64_t maxHeadroom = 16;

  constexpr Size(int64_t number = 0) : bits(std::max(number, leastNumber)) {}
  /// A number that each call sets or computes, from `lowest` to `highest`. Neither is negative.
  static Size symbol(llvm::StringRef name, int64_t lowest, int64_t highest);
  /// What one iteration of a loop has of `whole`: `length`, until less is left. `depth` counts the
  /// loops around that one.
  static Size piece(Size whole, Size length, int64_t depth);
  /// How many times a symbol fits in its own bound, but at most `cap`. A piece that is this many
  /// times as long takes no more memory than a plain one does at the bound.
  static Size headroom(const Atom &symbol, Size cap);
  /// A constant has the bits of its number, so static shapes need no copy.
  static llvm::ArrayRef<Size> of(llvm::ArrayRef<int64_t> numbers) {
    return {reinterpret_cast<const Size *>(numbers.data()), numbers.size()};
  }

  bool isConstant() const { return bits >= leastNumber || bits == INT64_MIN; }
  /// Null unless it is one atom, and no more.
  const Atom *atom() const;
  Terms terms() const;
  /// Visits the atoms that an atom is made of before it, and some more than once.
  void forEachAtom(llvm::function_ref<void(const Atom &)> visit) const;
  /// With each atom that `replacement` knows replaced, also inside quotients and pieces.
  Size replacing(llvm::function_ref<std::optional<Size>(const Atom &)> replacement) const;
  /// Whether it has a headroom, and so is not largest where its symbols are.
  bool stretches() const;

  /// It lies between these in every call. They are tight for a size that grows with its symbols.
  int64_t lowest() const { return isConstant() ? bits : bound(false); }
  int64_t highest() const { return isConstant() ? bits : bound(true); }
  /// Its highest in a call whose symbols are all at their bounds, by which plans are rated.
  int64_t atBounds() const { return stretches() ? unstretched().highest() : highest(); }
  /// Its lowest in the calls where none of `positive` is 0.
  int64_t lowestWhere(llvm::ArrayRef<Size> positive) const;
  /// No term, and no sum of some of them, is larger in any call.
  double magnitude() const;

  bool isSurelyAtMost(Size other) const { return (other - *this).lowest() >= 0; }
  bool isSurelyBelow(Size other) const { return (other - *this).lowest() > 0; }
  bool isMultipleOf(Size divisor) const;

  /// Long division, with coefficients that round towards zero.
  Division dividedBy(Size divisor) const;
  Size floorDiv(int64_t divisor) const;
  Size ceilDiv(int64_t divisor) const { return (*this + (divisor - 1)).floorDiv(divisor); }

  /// As an expression, in which `spell` gives each atom.
  std::string text(llvm::function_ref<std::string(const Atom &)> spell) const;
  /// As the IR has it: "batch[8] * length[512]".
  std::string text() const;
  /// For a reader: "batch * length".
  std::string name() const;
  /// Tells sizes apart, but differs from one process to the next.
  int64_t key() const { return bits; }

  friend Size operator+(Size x, Size y) {
    return x.isConstant() && y.isConstant() ? Size(wrappingSum(x.bits, y.bits)) : add(x, y);
  }
  friend Size operator*(Size x, Size y) {
    return x.isConstant() && y.isConstant() ? Size(wrappingProduct(x.bits, y.bits))
                                            : multiply(x, y);
  }
  friend Size operator-(Size x) { return x * -1; }
  friend Size operator-(Size x, Size y) { return x + -y; }
  /// For a divisor of `x`.
  friend Size operator/(Size x, Size y);
  Size &operator+=(Size other) { return *this = *this + other; }
  Size &operator*=(Size other) { return *this = *this * other; }
  Size &operator/=(Size other) { return *this = *this / other; }

  friend bool operator==(Size x, Size y) { return x.bits == y.bits; }
  friend std::partial_ordering operator<=>(Size, Size) = delete;
  // NOLINTNEXTLINE(readability-identifier-naming): LLVM looks for this name.
  friend llvm::hash_code hash_value(Size size) { return llvm::hash_value(size.bits); }

private:
  /// Bits below this hold the address of a polynomial, which is never freed.
  static constexpr int64_t leastNumber = INT64_MIN / 2;

  static int64_t wrappingSum(uint64_t x, uint64_t y) { return static_cast<int64_t>(x + y); }
  static int64_t wrappingProduct(uint64_t x, uint64_t y) { return static_cast<int64_t>(x * y); }
  static Size sumOf(Terms terms);
  static Size from(Atom atom);
  static Size add(Size x, Size y);
  static Size multiply(Size x, Size y);
  Polynomial &polynomial() const;
  int64_t bound(bool isUpper) const;
  int64_t findLowest() const;
  Size unstretched() const;

  using Bits [[gnu::may_alias]] = int64_t;
  Bits bits;

  friend struct Atom;
  friend Size gcd(Size x, Size y);
};

/// The dividend is `quotient * divisor + remainder`.
struct Size::Division {
  Size quotient;
  Size remainder;
};

/// A variable of the polynomials. It is never negative.
struct Atom {
  enum class Kind : uint8_t {
    Symbol,
    Quotient, ///< `operand` over `number`, rounded down.
    Piece,    ///< See Size::piece: `cap` is the length.
    Headroom, ///< See Size::headroom: `operand` is the symbol.
  };
  Kind kind = Kind::Symbol;
  std::string name = {};
  Size operand = {};
  Size cap = {};
  int64_t number = 0;
  int64_t depth = 0;
  int64_t lowest = 0;
  int64_t highest = 0;
  /// As the IR has it, which is also what tells atoms apart.
  std::string text = {};
  /// Above that of each atom in `operand` and `cap`.
  int level = 0;

  Size size() const { return Size::sumOf({{1, {this}}}); }
};

/// A common divisor that is never negative: the greatest, unless that takes factoring.
Size gcd(Size x, Size y);

} // namespace berth
