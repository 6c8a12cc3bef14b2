"""Users' own models in the pool: ONNX files, and Python objects with `predict_proba`."""
