"""Exports a trained model to ONNX, or to weights for plain Detectron2."""
