"""How each ONNX operator becomes layers, a module for each family of operators."""
