"""ONNX's types and tensors, as PyTorch's."""

import numpy as np
import torch
from onnx import TensorProto, numpy_helper
from torch import Tensor

DTYPES: dict[int, torch.dtype] = {
    TensorProto.BFLOAT16: torch.bfloat16,
    TensorProto.FLOAT: torch.float32,
    TensorProto.DOUBLE: torch.float64,
    TensorProto.INT64: torch.int64,
    TensorProto.INT32: torch.int32,
    TensorProto.INT8: torch.int8,
    TensorProto.BOOL: torch.bool,
}


def type_name(code: int) -> str:
    is_known = code in TensorProto.DataType.values()
    return TensorProto.DataType.Name(code).lower() if is_known else str(code)


def tensor_of(proto: TensorProto, folder: str = "") -> Tensor:
    """External data is looked for in `folder`."""
    array = numpy_helper.to_array(proto, folder)
    if proto.data_type == TensorProto.BFLOAT16:
        return torch.tensor(array.astype(np.float32), dtype=torch.bfloat16)
    return torch.tensor(array)
