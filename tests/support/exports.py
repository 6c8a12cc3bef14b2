"""Users' models for the pumps, exported as people do it, and ONNX graphs that must be refused."""

import os

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from collstream.tests.support.pumps import pump_rows

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # In case a converter imports ONNX Runtime.


def history(count=400):
    rows = list(pump_rows(count))
    return np.array([row[1:3] for row in rows], np.float32), np.array([row[3] for row in rows])


def exported(model, path, example, **options):
    from skl2onnx import to_onnx

    path.write_bytes(to_onnx(model, example, **options).SerializeToString())
    return path


def graph(path, *nodes, batch=None, domains=(), **constants):
    """From `x`, which has two columns, to `p`."""
    x, p = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [batch, 2]) for name in "xp")
    tensors = [v if isinstance(v, TensorProto) else numpy_helper.from_array(v, name) for name, v in constants.items()]
    opsets = [helper.make_opsetid("", 17), *(helper.make_opsetid(domain, 1) for domain in domains)]
    model = helper.make_model(helper.make_graph(nodes, "test", [x], [p], tensors), opset_imports=opsets, ir_version=8)
    path.write_bytes(model.SerializeToString())
    return path


def hot_is_fault(path, **more):
    """From heat and load, to ok and fault."""
    nodes = helper.make_node("Gemm", ["x", "w", "b"], ["z"]), helper.make_node("Softmax", ["z"], ["p"])
    return graph(path, *nodes, w=np.float32([[0, 40], [0, 0]]), b=np.float32([0, -32]), **more)
