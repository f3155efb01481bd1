// The bounded dialect: sizes that vary from call to call, and the tensors that have them.

#ifndef BERTH_BOUNDED
#define BERTH_BOUNDED

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/BuiltinTypeInterfaces.td"
include "mlir/IR/OpBase.td"

def Bounded_Dialect : Dialect {
  let name = "bounded";
  let cppNamespace = "::berth::bounded";
  let summary = "Sizes that vary from call to call, up to a bound";
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

def Bounded_SizeAttr : AttrDef<Bounded_Dialect, "Size"> {
  let mnemonic = "size";
  let summary = "A size";
  let parameters = (ins "::berth::Size":$value);
  let hasCustomAssemblyFormat = 1;
}

def Bounded_SizesAttr : AttrDef<Bounded_Dialect, "Sizes"> {
  let mnemonic = "sizes";
  let summary = "A list of sizes";
  let parameters = (ins ArrayRefParameter<"::berth::Size">:$values);
  let hasCustomAssemblyFormat = 1;
  let returnType = "::llvm::ArrayRef<::berth::Size>";
  let convertFromStorage = "$_self.getValues()";
  let constBuilderCall = "::berth::bounded::SizesAttr::get($_builder.getContext(), $0)";
}

// As a ShapedType it has the shape of its bounds, which is what memory is planned for.
def Bounded_Tensor : TypeDef<Bounded_Dialect, "Tensor", [ShapedTypeInterface]> {
  let mnemonic = "tensor";
  let summary = "A dense tensor, some of whose sizes vary";
  let parameters = (ins ArrayRefParameter<"::berth::Size">:$sizes,
                        ArrayRefParameter<"int64_t">:$shape, "::mlir::Type":$elementType);
  let hasCustomAssemblyFormat = 1;
  let extraClassDeclaration = [{
    bool hasRank() const { return true; }
    ::mlir::ShapedType cloneWith(std::optional<::llvm::ArrayRef<int64_t>> shape,
                                 ::mlir::Type elementType) const;
  }];
}

// An i64 attribute where it is constant, so that a static model has nothing of this dialect.
def Berth_Size : Attr<CPred<"::berth::bounded::isSize($_self)">, "size"> {
  let storageType = "::mlir::Attribute";
  let returnType = "::berth::Size";
  let convertFromStorage = "::berth::bounded::sizeOf($_self)";
  let constBuilderCall = "::berth::bounded::attributeOf($_builder.getContext(), $0)";
}

def Berth_Tensor : Type<CPred<"::berth::TensorType::isSound($_self)">,
                        "tensor of static or bounded sizes", "::berth::TensorType">;

#endif
