#include "kmem/writer/decode/c_expression.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "kmem/format/bytes.h"
#include "kmem/format/text.h"
#include "kmem/writer/decode/c_type.h"

namespace kmem {
namespace {

// GFP_TRANSHUGE, the deepest known, nests 16 parentheses.
constexpr int kMaxExpressionDepth = 96;

struct TypedConstant {
  uint64_t bits = 0;  // Extended to 64 as the type asks.
  CIntegerType type;
};

// Converts to `type`, and then promotes to int if that is wider.
TypedConstant ConvertConstant(uint64_t bits, CIntegerType type) {
  bits = type.is_signed ? SignExtend(bits, type.size) : bits & AllOnes(type.size);
  return {bits, type.size < 4 ? CIntegerType{} : type};
}

TypedConstant TruthConstant(bool value) { return {value ? 1U : 0U, {}}; }

CIntegerType CommonType(CIntegerType a, CIntegerType b) {
  if (a.size != b.size) return a.size > b.size ? a : b;
  return {a.size, a.is_signed && b.is_signed};
}

struct BinaryOperator {
  std::string_view text;
  int precedence;
};

// Longer spellings come first.
constexpr std::array<BinaryOperator, 18> kBinaryOperators = {{{"||", 1},
                                                              {"&&", 2},
                                                              {"==", 6},
                                                              {"!=", 6},
                                                              {"<=", 7},
                                                              {">=", 7},
                                                              {"<<", 8},
                                                              {">>", 8},
                                                              {"|", 3},
                                                              {"^", 4},
                                                              {"&", 5},
                                                              {"<", 7},
                                                              {">", 7},
                                                              {"+", 9},
                                                              {"-", 9},
                                                              {"*", 10},
                                                              {"/", 10},
                                                              {"%", 10}}};

std::optional<TypedConstant> ShiftConstant(bool left, TypedConstant value, uint64_t count) {
  if (count >= uint64_t{8} * value.type.size) return std::nullopt;
  if (left) return ConvertConstant(value.bits << count, value.type);
  if (!value.type.is_signed) return ConvertConstant(value.bits >> count, value.type);
  return ConvertConstant(static_cast<uint64_t>(static_cast<int64_t>(value.bits) >> count),
                         value.type);
}

std::optional<uint64_t> QuotientOf(uint64_t a, uint64_t b, bool is_signed) {
  if (b == 0) return std::nullopt;
  if (!is_signed) return a / b;
  if (b == ~uint64_t{0}) return 0 - a;  // INT64_MIN / -1 would trap.
  return static_cast<uint64_t>(static_cast<int64_t>(a) / static_cast<int64_t>(b));
}

std::optional<TypedConstant> ApplyOperator(std::string_view op, TypedConstant left,
                                           TypedConstant right) {
  if (op == "||") return TruthConstant(left.bits != 0 || right.bits != 0);
  if (op == "&&") return TruthConstant(left.bits != 0 && right.bits != 0);
  if (op == "<<" || op == ">>") return ShiftConstant(op == "<<", left, right.bits);

  const CIntegerType type = CommonType(left.type, right.type);
  const uint64_t a = ConvertConstant(left.bits, type).bits;
  const uint64_t b = ConvertConstant(right.bits, type).bits;
  const bool less = type.is_signed ? static_cast<int64_t>(a) < static_cast<int64_t>(b) : a < b;
  if (op == "==") return TruthConstant(a == b);
  if (op == "!=") return TruthConstant(a != b);
  if (op == "<") return TruthConstant(less);
  if (op == ">=") return TruthConstant(!less);
  if (op == "<=") return TruthConstant(less || a == b);
  if (op == ">") return TruthConstant(!less && a != b);
  if (op == "|") return ConvertConstant(a | b, type);
  if (op == "^") return ConvertConstant(a ^ b, type);
  if (op == "&") return ConvertConstant(a & b, type);
  if (op == "+") return ConvertConstant(a + b, type);
  if (op == "-") return ConvertConstant(a - b, type);
  if (op == "*") return ConvertConstant(a * b, type);
  const std::optional<uint64_t> quotient = QuotientOf(a, b, type.is_signed);
  if (!quotient) return std::nullopt;
  return ConvertConstant(op == "/" ? *quotient : a - *quotient * b, type);
}

// Recursive descent. The first failure empties the text, which ends every loop.
class ConstantEvaluator {
 public:
  ConstantEvaluator(std::string_view text, uint32_t word_bytes, const EnumLookup& lookup)
      : rest_(text), word_bytes_(word_bytes), lookup_(lookup) {}

  std::optional<uint64_t> Run() {
    const TypedConstant value = Conditional(0);
    if (failed_ || !Trim(rest_).empty()) return std::nullopt;
    return value.bits;
  }

 private:
  TypedConstant Fail() {
    failed_ = true;
    rest_ = {};
    return {};
  }

  bool Accept(std::string_view token) {
    rest_ = Trim(rest_);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  TypedConstant Conditional(int depth) {
    const TypedConstant condition = Binary(1, depth);
    if (!Accept("?")) return condition;
    const TypedConstant yes = Conditional(depth + 1);
    if (!Accept(":")) return Fail();
    const TypedConstant no = Conditional(depth + 1);
    return ConvertConstant(condition.bits != 0 ? yes.bits : no.bits, CommonType(yes.type, no.type));
  }

  TypedConstant Binary(int lowest_precedence, int depth) {
    TypedConstant left = Unary(depth);
    while (true) {
      rest_ = Trim(rest_);
      const auto* op = std::find_if(kBinaryOperators.begin(), kBinaryOperators.end(),
                                    [&](const auto& each) { return rest_.starts_with(each.text); });
      if (op == kBinaryOperators.end() || op->precedence < lowest_precedence) return left;
      rest_.remove_prefix(op->text.size());
      const auto result = ApplyOperator(op->text, left, Binary(op->precedence + 1, depth + 1));
      if (!result) return Fail();
      left = *result;
    }
  }

  TypedConstant Unary(int depth) {
    if (depth > kMaxExpressionDepth) return Fail();
    if (Accept("+")) return Unary(depth + 1);
    if (Accept("!")) return TruthConstant(Unary(depth + 1).bits == 0);
    const bool negate = Accept("-");
    if (negate || Accept("~")) {
      const TypedConstant value = Unary(depth + 1);
      return ConvertConstant(negate ? 0 - value.bits : ~value.bits, value.type);
    }
    if (!Accept("(")) return Primary();
    if (const auto type = TakeType()) return ConvertConstant(Unary(depth + 1).bits, *type);
    const TypedConstant value = Conditional(depth + 1);
    return Accept(")") ? value : Fail();
  }

  // The name of a type and its closing parenthesis, if they come next.
  std::optional<CIntegerType> TakeType() {
    const size_t end = rest_.find_first_of("()");
    if (end == std::string_view::npos || rest_[end] != ')') return std::nullopt;
    const std::optional<CIntegerType> type = ParseCType(rest_.substr(0, end), word_bytes_);
    if (type) rest_.remove_prefix(end + 1);
    return type;
  }

  TypedConstant Primary() {
    const std::string_view word = TakeIdentifier(rest_);
    if (word.empty()) return Fail();
    if (word.front() >= '0' && word.front() <= '9') return Literal(word);
    if (word == "true" || word == "false") return TruthConstant(word == "true");
    if (word == "sizeof" && Accept("(")) {
      const std::optional<CIntegerType> type = TakeType();
      return type ? TypedConstant{type->size, {word_bytes_, false}} : Fail();
    }
    const std::optional<int64_t> value = lookup_ ? lookup_(word) : std::nullopt;
    if (!value) return Fail();
    const bool fits_int = *value >= INT32_MIN && *value <= INT32_MAX;
    return {static_cast<uint64_t>(*value), {fits_int ? 4U : 8U, true}};
  }

  TypedConstant Literal(std::string_view word) {
    int base = word.front() == '0' ? 8 : 10;
    if (word.starts_with("0x") || word.starts_with("0X")) {
      base = 16;
      word.remove_prefix(2);
    }
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value, base);
    const std::string_view suffix = word.substr(static_cast<size_t>(end - word.data()));
    if (error != std::errc() || suffix.find_first_not_of("uUlL") != std::string_view::npos) {
      return Fail();
    }
    const bool is_unsigned = suffix.find_first_of("uU") != std::string_view::npos;
    const size_t longs = suffix.size() - (is_unsigned ? 1 : 0);
    uint32_t size = longs == 0 ? 4 : word_bytes_;
    // A plain decimal constant never becomes unsigned: it widens.
    const uint64_t largest = base == 10 && !is_unsigned ? INT32_MAX : UINT32_MAX;
    if (longs > 1 || value > largest) size = 8;
    return {value, {size, !is_unsigned && value <= AllOnes(size) >> 1}};
  }

  std::string_view rest_;
  uint32_t word_bytes_;
  const EnumLookup& lookup_;
  bool failed_ = false;
};

}  // namespace

std::optional<uint64_t> EvaluateConstant(std::string_view text, uint32_t word_bytes,
                                         const EnumLookup& lookup) {
  return ConstantEvaluator(text, word_bytes, lookup).Run();
}

}  // namespace kmem
