#include "dialects/bounded/Size.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/SmallPtrSet.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <array>
#include <atomic>
#include <cmath>
#include <mutex>
#include <numeric>

namespace berth {

struct Polynomial {
  static constexpr int64_t unknown = INT64_MIN;

  /// The highest degree first.
  Size::Terms terms;
  /// Those in its pieces and quotients too, but not those that only cap another.
  llvm::SmallSetVector<const Atom *, 1> headrooms;
  std::array<std::atomic<int64_t>, 2> bounds = {unknown, unknown};
};

namespace {

using Term = Size::Term;

/// Sizes are plain values that belong to no context, so their parts last as long as the process.
struct Interned {
  std::mutex mutex;
  llvm::StringMap<Atom> atoms;
  llvm::StringMap<Polynomial> polynomials;
};

Interned &interned() {
  static auto *tables = new Interned();
  return *tables;
}

/// By what they say and not by their addresses, so that every run prints the same.
bool precedes(const Atom *x, const Atom *y) {
  return x != y && std::tie(x->level, x->text) < std::tie(y->level, y->text);
}

/// Multiplying two terms by a third keeps their order, which long division needs.
bool leads(const Term &x, const Term &y) {
  if (x.atoms.size() != y.atoms.size())
    return x.atoms.size() > y.atoms.size();
  return std::ranges::lexicographical_compare(x.atoms, y.atoms, precedes);
}

/// The greatest term that divides all of them.
Term commonFactor(llvm::ArrayRef<Term> terms) {
  Term common = {0, terms.front().atoms};
  for (const Term &term : terms) {
    Term narrower = {std::gcd(common.coefficient, term.coefficient)};
    std::ranges::set_intersection(common.atoms, term.atoms, std::back_inserter(narrower.atoms),
                                  precedes);
    common = narrower;
  }
  return common;
}

Size power(Size base, size_t exponent) {
  return exponent == 0 ? 1 : base * power(base, exponent - 1);
}

int64_t factorial(size_t n) { return n < 2 ? 1 : static_cast<int64_t>(n) * factorial(n - 1); }

/// The sum of all products of `count` of the numbers.
int64_t symmetricSum(llvm::ArrayRef<int64_t> numbers, size_t count) {
  if (count == 0 || numbers.empty())
    return count == 0 ? 1 : 0;
  return numbers.front() * symmetricSum(numbers.drop_front(), count - 1) +
         symmetricSum(numbers.drop_front(), count);
}

/// The atom to take out next. One that is tied to no other goes first, so that what is left of a
/// quotient and its symbols is rounded as an integer.
const Atom *nextToTakeOut(const llvm::SmallPtrSetImpl<const Atom *> &atoms) {
  llvm::SmallPtrSet<const Atom *, 8> tied;
  for (const Atom *atom : atoms)
    if (atom->kind == Atom::Kind::Quotient)
      atom->size().forEachAtom([&](const Atom &part) { tied.insert(&part); });
  return *llvm::max_element(atoms, [&](const Atom *x, const Atom *y) {
    return tied.contains(x) == tied.contains(y) ? precedes(x, y) : tied.contains(x);
  });
}

/// How many coefficients a polynomial has in Bernstein's basis.
double bernsteinCoefficients(const Size::Terms &terms) {
  llvm::SmallMapVector<const Atom *, int64_t, 8> degrees;
  for (const Term &term : terms)
    for (const Atom *atom : term.atoms)
      degrees[atom] = std::max<int64_t>(degrees[atom], llvm::count(term.atoms, atom));
  double count = 1;
  for (auto [atom, degree] : degrees)
    count *= static_cast<double>(degree + 1);
  return count;
}

/// `term`, with each atom at one of its ends.
int64_t valueAt(const Term &term, bool atHighest) {
  Size value = term.coefficient;
  for (const Atom *atom : term.atoms)
    value *= atHighest ? atom->highest : atom->lowest;
  return value.lowest();
}

using Point = llvm::SmallMapVector<const Atom *, int64_t, 4>;

int64_t valueAt(Size size, const Point &point) {
  int64_t sum = 0;
  for (auto [product, atoms] : size.terms()) {
    for (const Atom *atom : atoms)
      product *= atom->kind == Atom::Kind::Quotient ? valueAt(atom->operand, point) / atom->number
                                                    : point.lookup(atom);
    sum += product;
  }
  return sum;
}

/// Over a few values, quotients can cancel in ways that no general bound sees.
std::optional<int64_t> lowestByTrial(Size size) {
  constexpr double maxPoints = 64;
  Point point;
  double points = 1;
  size.forEachAtom([&](const Atom &atom) {
    if (atom.kind != Atom::Kind::Quotient && point.insert({&atom, atom.lowest}).second)
      points *= static_cast<double>(atom.highest - atom.lowest + 1);
  });
  if (points > maxPoints || size.magnitude() > 0x1p61)
    return std::nullopt;
  int64_t least = INT64_MAX;
  for (int64_t number = 0; number < static_cast<int64_t>(points); ++number) {
    int64_t rest = number;
    for (auto &[atom, value] : point) {
      int64_t values = atom->highest - atom->lowest + 1;
      value = atom->lowest + (std::exchange(rest, rest / values) % values);
    }
    least = std::min(least, valueAt(size, point));
  }
  return least;
}

void findHeadrooms(const Size::Terms &terms, llvm::SmallSetVector<const Atom *, 1> &outFound) {
  for (const Term &term : terms)
    for (const Atom *atom : term.atoms) {
      if (atom->kind == Atom::Kind::Headroom) {
        outFound.insert(atom);
        continue;
      }
      for (Size part : {atom->operand, atom->cap})
        if (part.stretches())
          findHeadrooms(part.terms(), outFound);
    }
}

/// Over each value of a headroom, with the bounds that this value leaves its symbols.
int64_t lowestByCases(Size size, const Atom &headroom) {
  int64_t least = INT64_MAX;
  for (int64_t times = headroom.lowest; times <= headroom.highest; ++times) {
    Size narrowed = size.replacing([&](const Atom &atom) -> std::optional<Size> {
      if (&atom == &headroom)
        return times;
      for (const Atom *link = &headroom; link; link = link->cap.atom())
        if (link->operand.atom() == &atom)
          return Size::symbol(atom.name, atom.lowest, atom.highest / times);
      return std::nullopt;
    });
    least = std::min(least, narrowed.lowest());
  }
  return least;
}

} // namespace

Polynomial &Size::polynomial() const {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return *reinterpret_cast<Polynomial *>(static_cast<uintptr_t>(bits - INT64_MIN) << 2U);
}

Size::Terms Size::terms() const {
  if (!isConstant())
    return polynomial().terms;
  return bits == 0 ? Terms() : Terms{{bits}};
}

Size Size::sumOf(Terms terms) {
  llvm::sort(terms, leads);
  Terms merged;
  for (Term &term : terms) {
    if (!merged.empty() && merged.back().atoms == term.atoms)
      merged.back().coefficient = wrappingSum(merged.back().coefficient, term.coefficient);
    else
      merged.push_back(std::move(term));
  }
  llvm::erase_if(merged, [](const Term &term) { return term.coefficient == 0; });
  if (merged.empty() || merged.front().atoms.empty())
    return merged.empty() ? 0 : merged.front().coefficient;

  llvm::SmallVector<int64_t, 16> words;
  for (const Term &term : merged) {
    words.append({term.coefficient, std::ssize(term.atoms)});
    for (const Atom *atom : term.atoms)
      words.push_back(reinterpret_cast<intptr_t>(atom));
  }
  std::scoped_lock lock(interned().mutex);
  auto [entry, isNew] = interned().polynomials.try_emplace(
      llvm::StringRef(reinterpret_cast<const char *>(words.data()), words.size_in_bytes()));
  Size size;
  size.bits = INT64_MIN + static_cast<int64_t>(reinterpret_cast<uintptr_t>(&entry->second) >> 2U);
  if (isNew) {
    findHeadrooms(merged, entry->second.headrooms);
    entry->second.terms = std::move(merged);
  }
  return size;
}

Size Size::from(Atom atom) {
  if (atom.lowest == atom.highest)
    return atom.lowest;
  for (Size part : {atom.operand, atom.cap})
    part.forEachAtom(
        [&](const Atom &inner) { atom.level = std::max(atom.level, inner.level + 1); });
  std::unique_lock lock(interned().mutex);
  const Atom *kept = &interned().atoms.try_emplace(atom.text, atom).first->second;
  lock.unlock();
  return kept->size();
}

Size Size::symbol(llvm::StringRef name, int64_t lowest, int64_t highest) {
  std::string from = lowest == 1 ? "" : std::to_string(lowest) + ", ";
  return Size::from({.name = name.str(),
                     .lowest = lowest,
                     .highest = highest,
                     .text = llvm::formatv("{0}[{1}{2}]", name, from, highest)});
}

Size Size::piece(Size whole, Size length, int64_t depth) {
  return from({.kind = Atom::Kind::Piece,
               .operand = whole,
               .cap = length,
               .depth = depth,
               .highest = std::min(length.highest(), whole.highest()),
               .text = llvm::formatv("piece({0}, {1}, {2})", whole.text(), length.text(), depth)});
}

Size Size::headroom(const Atom &symbol, Size cap) {
  return from(
      {.kind = Atom::Kind::Headroom,
       .operand = symbol.size(),
       .cap = cap,
       .lowest = 1,
       .highest = std::min(cap.highest(), symbol.highest / std::max<int64_t>(1, symbol.lowest)),
       .text = llvm::formatv("headroom({0}, {1})", symbol.text, cap.text())});
}

const Atom *Size::atom() const {
  if (isConstant())
    return nullptr;
  const Terms &all = polynomial().terms;
  bool isPlain = all.size() == 1 && all[0].coefficient == 1 && all[0].atoms.size() == 1;
  return isPlain ? all[0].atoms.front() : nullptr;
}

void Size::forEachAtom(llvm::function_ref<void(const Atom &)> visit) const {
  if (isConstant())
    return;
  for (const Term &term : polynomial().terms)
    for (const Atom *atom : term.atoms) {
      atom->operand.forEachAtom(visit);
      atom->cap.forEachAtom(visit);
      visit(*atom);
    }
}

Size Size::replacing(llvm::function_ref<std::optional<Size>(const Atom &)> replacement) const {
  auto replaced = [&](const Atom &atom) {
    if (std::optional<Size> size = replacement(atom))
      return *size;
    if (atom.kind == Atom::Kind::Quotient)
      return atom.operand.replacing(replacement).floorDiv(atom.number);
    if (atom.kind == Atom::Kind::Piece)
      return piece(atom.operand.replacing(replacement), atom.cap.replacing(replacement),
                   atom.depth);
    return atom.size();
  };
  Size sum;
  for (const Term &term : terms()) {
    Size product = term.coefficient;
    for (const Atom *atom : term.atoms)
      product *= replaced(*atom);
    sum += product;
  }
  return sum;
}

bool Size::stretches() const { return !isConstant() && !polynomial().headrooms.empty(); }

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

/// Layers repeat, and so do the sums of their sizes. Each `compute` gets a table of its own.
static auto remembered(Size x, Size y, auto compute) {
  thread_local llvm::DenseMap<std::pair<int64_t, int64_t>, decltype(compute())> known;
  if (auto found = known.find({x.key(), y.key()}); found != known.end())
    return found->second;
  auto result = compute();
  return known[{x.key(), y.key()}] = result;
}

Size Size::add(Size x, Size y) {
  if (x == 0 || y == 0)
    return x == 0 ? y : x;
  return remembered(x, y, [&] {
    Terms all = x.terms();
    all.append(y.terms());
    return sumOf(std::move(all));
  });
}

Size Size::multiply(Size x, Size y) {
  if (x == 1 || y == 1)
    return x == 1 ? y : x;
  return remembered(x, y, [&] {
    Terms all;
    Terms others = y.terms();
    for (const Term &first : x.terms())
      for (const Term &second : others) {
        all.push_back({wrappingProduct(first.coefficient, second.coefficient)});
        std::ranges::merge(first.atoms, second.atoms, std::back_inserter(all.back().atoms),
                           precedes);
      }
    return sumOf(std::move(all));
  });
}

Size::Division Size::dividedBy(Size divisor) const {
  if (divisor == 0)
    return {0, *this};
  if (isConstant() && divisor.isConstant())
    return {bits / divisor.bits, bits % divisor.bits};
  return remembered(*this, divisor, [&] {
    Term lead = divisor.terms().front();
    Division division;
    for (Size rest = *this; rest != 0;) {
      Term first = rest.terms().front();
      if (std::ranges::includes(first.atoms, lead.atoms, precedes)) {
        Term part = {first.coefficient / lead.coefficient};
        std::ranges::set_difference(first.atoms, lead.atoms, std::back_inserter(part.atoms),
                                    precedes);
        division.quotient += sumOf({part});
        rest += -sumOf({part}) * divisor;
        first.coefficient %= lead.coefficient;
      }
      division.remainder += sumOf({first});
      rest += -sumOf({first});
    }
    return division;
  });
}

bool Size::isMultipleOf(Size divisor) const { return dividedBy(divisor).remainder == 0; }

Size operator/(Size x, Size y) {
  auto [quotient, remainder] = x.dividedBy(y);
  assert(remainder == 0 && "the division is not exact");
  return quotient;
}

// What stays inside a quotient has coefficients from 0 up to the divisor, and no common factor with
// it. Equal quotients are then written alike, and C++ rounds them the right way.
Size Size::floorDiv(int64_t divisor) const {
  Terms whole = terms();
  Terms left = whole;
  int64_t common = divisor;
  for (auto [outside, inside] : llvm::zip_equal(whole, left)) {
    outside.coefficient = llvm::divideFloorSigned(outside.coefficient, divisor);
    inside.coefficient -= outside.coefficient * divisor;
    common = inside.atoms.empty() ? common : std::gcd(common, inside.coefficient);
  }
  for (Term &inside : left)
    inside.coefficient /= common;
  divisor /= common;

  Size rest = sumOf(left);
  if (rest.isConstant())
    return sumOf(whole);
  constexpr int64_t largestDivisor = int64_t{1} << 30;
  Term first = rest.terms().front();
  const Atom *inner = sumOf({first}).atom();
  if (Size offset = rest - sumOf({first}); inner && inner->kind == Atom::Kind::Quotient &&
                                           offset.isConstant() &&
                                           inner->number <= largestDivisor / divisor)
    return sumOf(whole) +
           (inner->operand + offset * inner->number).floorDiv(inner->number * divisor);

  std::string dividend = rest.terms().size() > 1 ? "(" + rest.text() + ")" : rest.text();
  return sumOf(whole) + from({.kind = Atom::Kind::Quotient,
                              .operand = rest,
                              .number = divisor,
                              .lowest = rest.lowest() / divisor,
                              .highest = rest.highest() / divisor,
                              .text = llvm::formatv("({0} floordiv {1})", dividend, divisor)});
}

Size gcd(Size x, Size y) {
  if (x.isConstant() && y.isConstant())
    return std::gcd(x.bits, y.bits);
  Size::Terms all = x.terms();
  all.append(y.terms());
  Size common = Size::sumOf({commonFactor(all)});
  for (auto [one, other] : {std::pair(x, y), std::pair(y, x)}) {
    Size rest = one == 0 ? 0 : one / Size::sumOf({commonFactor(one.terms())});
    rest = rest.highest() > 0 ? rest : -rest;
    if (rest != 0 && rest != 1 && rest.lowest() >= 0 && other.isMultipleOf(rest))
      return common * rest;
  }
  return common;
}

//===----------------------------------------------------------------------===//
// Bounds
//===----------------------------------------------------------------------===//

double Size::magnitude() const {
  double sum = 0;
  for (const Term &term : terms()) {
    double product = std::abs(static_cast<double>(term.coefficient));
    for (const Atom *atom : term.atoms)
      product *= static_cast<double>(atom->highest);
    sum += product;
  }
  return sum;
}

int64_t Size::bound(bool isUpper) const {
  std::atomic<int64_t> &known = polynomial().bounds[isUpper ? 1 : 0];
  if (known != Polynomial::unknown)
    return known;
  if (isUpper)
    return known = -(-*this).lowest();
  // A loop has one headroom. With several, the cases would multiply.
  const auto &headrooms = polynomial().headrooms;
  if (headrooms.size() != 1)
    return known = findLowest();
  return known = std::max(findLowest(), lowestByCases(*this, *headrooms.front()));
}

Size Size::unstretched() const {
  return remembered(*this, 0, [&] {
    return replacing([](const Atom &atom) {
      return atom.kind == Atom::Kind::Headroom ? std::optional<Size>(1) : std::nullopt;
    });
  });
}

int64_t Size::lowestWhere(llvm::ArrayRef<Size> positive) const {
  if (isConstant())
    return bits;
  // An atom that divides a positive size is at least 1.
  Size narrowed;
  for (const Term &term : terms()) {
    Size product = term.coefficient;
    for (const Atom *atom : term.atoms) {
      auto isMultiple = [&](Size size) { return size.isMultipleOf(atom->size()); };
      bool rises = atom->lowest == 0 && llvm::any_of(positive, isMultiple);
      product *= rises ? symbol("positive " + atom->text, 1, atom->highest) : atom->size();
    }
    narrowed += product;
  }
  return std::max(lowest(), narrowed.lowest());
}

// Takes out one atom at a time. Over an atom's range, a polynomial lies between its coefficients in
// Bernstein's basis. A quotient is also its dividend less a remainder, which ties it to its
// symbols.
int64_t Size::findLowest() const {
  const Terms &all = polynomial().terms;
  Size termwise;
  llvm::SmallPtrSet<const Atom *, 8> atoms;
  std::array<bool, 2> hasSign = {};
  for (const Term &term : all) {
    termwise += valueAt(term, term.coefficient < 0);
    atoms.insert_range(term.atoms);
    hasSign[term.coefficient < 0 ? 1 : 0] |= !term.atoms.empty();
  }
  constexpr size_t maxAtoms = 8;
  constexpr double maxCoefficients = 6561; // Those of eight atoms, each squared.
  if (!hasSign[0] || !hasSign[1] || atoms.size() > maxAtoms ||
      bernsteinCoefficients(all) > maxCoefficients)
    return termwise.bits;
  if (std::optional<int64_t> least = lowestByTrial(*this))
    return *least;

  int64_t constant = all.back().atoms.empty() ? all.back().coefficient : 0;
  Size varying = *this - constant;
  if (int64_t common = commonFactor(varying.terms()).coefficient; common > 1)
    return (Size((varying / common).lowest()) * common + constant).bits;

  const Atom *last = nextToTakeOut(atoms);
  llvm::SmallVector<Size, 3> byPower;
  for (Term term : all) {
    size_t exponent = llvm::count(term.atoms, last);
    byPower.resize(std::max(byPower.size(), exponent + 1));
    llvm::erase(term.atoms, last);
    byPower[exponent] += sumOf({term});
  }
  size_t degree = byPower.size() - 1;
  auto fitsScaledBy = [&](double base) {
    return magnitude() * std::pow(base, static_cast<double>(degree)) < 0x1p61;
  };
  if (!fitsScaledBy(static_cast<double>(degree)))
    return termwise.bits;

  int64_t least = INT64_MAX;
  for (size_t high = 0; high <= degree; ++high) {
    llvm::SmallVector<int64_t, 3> ends(degree, last->lowest);
    std::fill_n(ends.begin(), high, last->highest);
    Size scaled;
    for (auto [exponent, factor] : llvm::enumerate(byPower))
      scaled += factor * symmetricSum(ends, exponent) * factorial(exponent) *
                factorial(degree - exponent);
    least = std::min(least, llvm::divideCeilSigned(scaled.lowest(), factorial(degree)));
  }

  if (last->kind == Atom::Kind::Quotient && fitsScaledBy(4 * static_cast<double>(last->number))) {
    Size multiple = last->operand - symbol("remainder of " + last->text, 0, last->number - 1);
    Size scaled;
    for (auto [exponent, factor] : llvm::enumerate(byPower))
      scaled += factor * power(multiple, exponent) * power(last->number, degree - exponent);
    least =
        std::max(least, llvm::divideCeilSigned(scaled.lowest(), power(last->number, degree).bits));
  }
  return std::max(least, termwise.lowest());
}

//===----------------------------------------------------------------------===//
// Text
//===----------------------------------------------------------------------===//

std::string Size::text(llvm::function_ref<std::string(const Atom &)> spell) const {
  if (isConstant())
    return std::to_string(bits);
  std::string sum;
  for (const Term &term : polynomial().terms) {
    bool subtracts = term.coefficient < 0;
    sum += sum.empty() ? (subtracts ? "-" : "") : (subtracts ? " - " : " + ");
    auto factors = llvm::map_to_vector(term.atoms, [&](const Atom *atom) { return spell(*atom); });
    if (uint64_t times = llvm::AbsoluteValue(term.coefficient); times != 1 || factors.empty())
      factors.push_back(std::to_string(times));
    sum += llvm::join(factors, " * ");
  }
  return sum;
}

std::string Size::text() const {
  return text([](const Atom &atom) { return atom.text; });
}

std::string Size::name() const {
  return text([](const Atom &atom) -> std::string {
    if (atom.kind == Atom::Kind::Symbol)
      return atom.name;
    if (atom.kind == Atom::Kind::Piece)
      return llvm::formatv("({0}{1} of {2})", atom.cap.atBounds(), atom.cap.stretches() ? "+" : "",
                           atom.operand.name());
    if (atom.kind == Atom::Kind::Headroom)
      return llvm::formatv("headroom({0})", atom.operand.name());
    return llvm::formatv(atom.operand.terms().size() > 1 ? "(({0}) / {1})" : "({0} / {1})",
                         atom.operand.name(), atom.number);
  });
}

} // namespace berth
