// Ops that work on each element alone. Operands broadcast against each other as in NumPy.
//
// A definition is the whole op: its scalar form and its derivative are the C++ expressions below.
// Scalar forms see the builder `b` and the operands' elements `x`, `y`; derivatives see the operand
// tensors `x`, `y`, the result `r` and its cotangent `g`.

def Graph_Broadcasting : NativeOpTrait<"Broadcasting"> {
  let cppNamespace = "::berth::graph";
}

class Graph_ElementwiseOp<string mnemonic, string what, string scalar, int cost,
                          list<Trait> traits = []>
    : Graph_Op<mnemonic, traits # [Pure, Graph_Broadcasting, Graph_HasAxes,
                                   Implements<Graph_Pointwise, ["getElementCost"]>]> {
  let summary = what;
  code declarations = "";
  code definitions = "";
  let extraClassDeclaration = declarations # [{
    AxisSignature getAxisSignature() { return AxisSignature::broadcasting(*this); }
  }];
  let extraClassDefinition = definitions # [{
    int64_t $cppClass::getElementCost() { return }] # cost # [{; }
    mlir::Value $cppClass::buildElement(ElementBuilder &b, llvm::ArrayRef<Index> position) {
      auto elements = b.operandElements(*this, position);
      [[maybe_unused]] mlir::Value x = elements.front(), y = elements.back();
      return }] # scalar # [{;
    }
  }];
}

class Graph_UnaryOp<string mnemonic, string what, Type type, string scalar, string derivative,
                    int cost = 1>
    : Graph_ElementwiseOp<mnemonic, what, scalar, cost,
          [SameOperandsAndResultType] # !if(!empty(derivative), []<Trait>,
                                            [Implements<Graph_Differentiable>])> {
  let arguments = (ins type:$input);
  let results = (outs type:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
  let definitions = !if(!empty(derivative), "", [{
    Expr $cppClass::pullback(unsigned, Expr g) {
      [[maybe_unused]] Expr x = g.of(getInput()), r = g.of(getResult());
      return }] # derivative # [{;
    }
  }]);
}

// A float function that the math dialect has, and runtime/abi/Math.h under the same name.
class Graph_MathOp<string mnemonic, string what, string mathOp, string derivative, int cost = 16>
    : Graph_UnaryOp<mnemonic, what, Graph_Floats,
                    "b.make<mlir::math::" # mathOp # ">(x)", derivative, cost>;

class Graph_BinaryOp<string mnemonic, string what, Type type, string scalar,
                     string byLhs = "", string byRhs = "", int cost = 1>
    : Graph_ElementwiseOp<mnemonic, what, scalar, cost,
          [InferTypeOpAdaptor] # !if(!empty(byLhs), []<Trait>,
                                     [Implements<Graph_Differentiable>])> {
  let arguments = (ins type:$lhs, type:$rhs);
  let results = (outs type:$result);
  let assemblyFormat = "$lhs `,` $rhs attr-dict `:` custom<TypePair>(type($lhs), type($rhs))";
  let definitions = [{
    mlir::LogicalResult $cppClass::inferReturnTypes(mlir::MLIRContext *,
        std::optional<mlir::Location> loc, Adaptor op, llvm::SmallVectorImpl<mlir::Type> &types) {
      return inferBroadcast(loc, op.getOperands(), /*firstAlike=*/0, {}, types);
    }
  }] # !if(!empty(byLhs), "", [{
    Expr $cppClass::pullback(unsigned operand, Expr g) {
      [[maybe_unused]] Expr x = g.of(getLhs()), y = g.of(getRhs()), r = g.of(getResult());
      return operand == 0 ? }] # byLhs # " : " # byRhs # [{;
    }
  }]);
}

class Arith<string op> {
  string of = "b.make<mlir::arith::" # op # "Op>(x, y)";
}
class FloatOrInt<string onFloats, string onInts> {
  string of = "isFloat(x) ? " # Arith<onFloats>.of # " : " # Arith<onInts>.of;
}

let hasFolder = 1 in {
def Graph_AddOp : Graph_BinaryOp<"add", "Sum", Graph_Numbers, FloatOrInt<"AddF", "AddI">.of,
    "g", "g">;
def Graph_SubOp : Graph_BinaryOp<"sub", "Difference", Graph_Numbers, FloatOrInt<"SubF", "SubI">.of,
    "g", "-g">;
def Graph_MulOp : Graph_BinaryOp<"mul", "Product", Graph_Numbers, FloatOrInt<"MulF", "MulI">.of,
    "g * y", "g * x">;
def Graph_DivOp : Graph_BinaryOp<"div", "Quotient; integers round towards zero, and x / 0 is 0",
    Graph_Numbers, FloatOrInt<"DivF", "DivSI">.of, "g / y", "-g * (r / y)", 4>;
}
def Graph_RemOp : Graph_BinaryOp<"rem", "Remainder with the sign of the dividend; integer x % 0 is 0",
    Graph_Numbers, FloatOrInt<"RemF", "RemSI">.of, "g", "-g * apply<TruncOp>(x / y)", 16>;
def Graph_MaximumOp : Graph_BinaryOp<"maximum", "The larger, or NaN; a tie splits the gradient",
    Graph_Numbers, FloatOrInt<"MaximumF", "MaxSI">.of, "shareOfLarger(g, x, y)",
    "shareOfLarger(g, y, x)">;
def Graph_MinimumOp : Graph_BinaryOp<"minimum", "The smaller, or NaN; a tie splits the gradient",
    Graph_Numbers, FloatOrInt<"MinimumF", "MinSI">.of, "shareOfLarger(g, y, x)",
    "shareOfLarger(g, x, y)">;
def Graph_PowOp : Graph_BinaryOp<"pow", "Power", Graph_Floats, "b.make<mlir::math::PowFOp>(x, y)",
    "g * select(y == 0, 0, y * apply<PowOp>(x, y - 1))",
    "g * select((x == 0) & (y >= 0), 0, r * log(x))", 48> {
  let hasCanonicalizeMethod = 1;
}
def Graph_Atan2Op : Graph_BinaryOp<"atan2",
    "The angle of the point (rhs, lhs); the gradient at the origin is 0", Graph_Floats,
    "b.make<mlir::math::Atan2Op>(x, y)",
    "g * select(x * x + y * y == 0, 0, y / (x * x + y * y))",
    "g * select(x * x + y * y == 0, 0, -x / (x * x + y * y))", 48>;
def Graph_AndOp : Graph_BinaryOp<"and", "Bitwise and", Graph_Bits, Arith<"AndI">.of>;
def Graph_OrOp : Graph_BinaryOp<"or", "Bitwise or", Graph_Bits, Arith<"OrI">.of>;
def Graph_XorOp : Graph_BinaryOp<"xor", "Bitwise exclusive or", Graph_Bits, Arith<"XOrI">.of>;

def Graph_NotOp : Graph_UnaryOp<"not", "Bitwise complement", Graph_Bits,
    "b.make<mlir::arith::XOrIOp>(x, b.constant(x.getType(), -1))", "">;
def Graph_NegOp : Graph_UnaryOp<"neg", "Negation", Graph_Numbers,
    [{isFloat(x) ? b.make<mlir::arith::NegFOp>(x)
                 : b.make<mlir::arith::SubIOp>(b.constant(x.getType(), 0), x)}], "-g">;
def Graph_AbsOp : Graph_UnaryOp<"abs", "Magnitude; the gradient at 0 is 0", Graph_Numbers,
    "isFloat(x) ? b.make<mlir::math::AbsFOp>(x) : b.make<mlir::math::AbsIOp>(x)",
    "select(x > 0, g, select(x < 0, -g, 0))">;
def Graph_ReluOp : Graph_UnaryOp<"relu", "The larger of x and 0; the gradient at 0 is 0",
    Graph_Floats, "b.make<mlir::arith::MaximumFOp>(x, b.constant(x.getType(), 0))",
    "select(r <= 0, 0, g)">;

def Graph_ExpOp : Graph_MathOp<"exp", "Exponential", "ExpOp", "g * r">;
def Graph_Expm1Op : Graph_MathOp<"expm1", "exp(x) - 1, accurate near 0", "ExpM1Op", "g * (r + 1)">;
def Graph_LogOp : Graph_MathOp<"log", "Natural logarithm", "LogOp", "g / x">;
def Graph_Log1pOp : Graph_MathOp<"log1p", "log(1 + x), accurate near 0", "Log1pOp", "g / (x + 1)">;
def Graph_SqrtOp : Graph_MathOp<"sqrt", "Square root", "SqrtOp", "g / (2 * r)", 8>;
def Graph_RsqrtOp : Graph_MathOp<"rsqrt", "1 / sqrt(x)", "RsqrtOp", "g * (-0.5 * r * r * r)", 12>;
def Graph_TanhOp : Graph_MathOp<"tanh", "Hyperbolic tangent", "TanhOp", "g * (1 - r * r)">;
def Graph_ErfOp : Graph_MathOp<"erf", "Error function", "ErfOp",
    "g * (2 * std::numbers::inv_sqrtpi * exp(-(x * x)))">;
def Graph_SinOp : Graph_MathOp<"sin", "Sine", "SinOp", "g * apply<CosOp>(x)">;
def Graph_CosOp : Graph_MathOp<"cos", "Cosine", "CosOp", "g * -apply<SinOp>(x)">;
def Graph_FloorOp : Graph_MathOp<"floor", "Rounds down", "FloorOp", "g * 0", 1>;
def Graph_CeilOp : Graph_MathOp<"ceil", "Rounds up", "CeilOp", "g * 0", 1>;
def Graph_TruncOp : Graph_MathOp<"trunc", "Rounds towards zero", "TruncOp", "g * 0", 1>;
def Graph_RoundOp : Graph_MathOp<"round", "Rounds to the nearest integer, ties to even",
    "RoundEvenOp", "g * 0", 1>;

def Graph_CompareOp : Graph_ElementwiseOp<"compare", "Comparison; only `ne` holds for NaN",
    "buildComparison(b, getPredicate(), x, y)", 1, [InferTypeOpAdaptor]> {
  let description = [{
    ```mlir
    %positive = graph.compare gt %x, %zero : tensor<8xf32>, tensor<f32>
    ```
  }];
  let arguments = (ins Graph_Predicate:$predicate, Graph_Tensor:$lhs, Graph_Tensor:$rhs);
  let results = (outs Graph_Booleans:$result);
  let assemblyFormat = [{
    $predicate $lhs `,` $rhs attr-dict `:` custom<TypePair>(type($lhs), type($rhs))
  }];
}

def Graph_SelectOp : Graph_ElementwiseOp<"select", "One of two values, by a condition",
    "b.make<mlir::arith::SelectOp>(x, elements[1], y)", 1,
    [InferTypeOpAdaptor, Implements<Graph_Differentiable>]> {
  let description = [{
    ```mlir
    %y = graph.select %positive, %x, %zero : tensor<8xi1>, tensor<8xf32>, tensor<f32>
    ```
  }];
  let arguments = (ins Graph_Booleans:$condition, Graph_Tensor:$on_true, Graph_Tensor:$on_false);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "operands attr-dict `:` type(operands)";
  let hasFolder = 1;
}

def Graph_CastOp : Graph_ElementwiseOp<"cast", "Converts elements to another type",
    "buildConversion(b, x, getType().getElementType())", 1,
    [SameOperandsAndResultShape, Implements<Graph_Differentiable>]> {
  let description = [{
    Floats become integers by rounding towards zero; anything but zero becomes true.

    ```mlir
    %weights = graph.cast %mask : tensor<8xi1> to tensor<8xf32>
    ```
  }];
  let arguments = (ins Graph_Tensor:$input);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($result)";
  let hasFolder = 1;
  let hasVerifier = 1;
}

// An elementwise function that is defined by others, but has a better derivative whole.
class Graph_ActivationOp<string mnemonic, string what, string definition, string derivative,
                         list<Trait> traits = [Implements<Graph_Differentiable>]>
    : Graph_Op<mnemonic, [Pure, SameOperandsAndResultType, Graph_Broadcasting, Graph_HasAxes,
                          Implements<Graph_Composite>] # traits> {
  let summary = what;
  let arguments = (ins Graph_Floats:$input);
  let results = (outs Graph_Floats:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
  let extraClassDeclaration = [{
    AxisSignature getAxisSignature() { return AxisSignature::broadcasting(*this); }
  }];
  let extraClassDefinition = [{
    Expr $cppClass::expand(ExprBuilder &b) {
      Expr x = b.of(getInput());
      return }] # definition # [{;
    }
    Expr $cppClass::pullback(unsigned, Expr g) {
      [[maybe_unused]] Expr x = g.of(getInput()), r = g.of(getResult());
      return }] # derivative # [{;
    }
  }];
}

def Graph_DetachOp : Graph_ActivationOp<"detach", "The same value, through which no gradient flows",
    "x", "Expr()", [Implements<Graph_Differentiable, ["passesGradient"]>, Graph_KeepsHalves]>;
def Graph_SigmoidOp : Graph_ActivationOp<"sigmoid", "1 / (1 + exp(-x))",
    "1 / (1 + exp(-x))", "g * (r * (1 - r))">;
def Graph_SiluOp : Graph_ActivationOp<"silu", "x * sigmoid(x)",
    "x * apply<SigmoidOp>(x)", "g * (apply<SigmoidOp>(x) * (1 + x * (1 - apply<SigmoidOp>(x))))">;
def Graph_GeluOp : Graph_ActivationOp<"gelu", "x times the normal distribution function of x",
    "x * normalCdf(x)", "g * (normalCdf(x) + x * normalDensity(x))">;
