"""The operators of `ai.onnx.ml`, which scikit-learn, XGBoost and LightGBM export to.

Their specification leaves much open, above all for two classes. Exporters are tested against ONNX
Runtime, so its choices are followed.
"""

from codegen.frontend.onnx.classical import features, linear, trees
from codegen.frontend.onnx.node import Lowering

LOWERINGS: dict[str, Lowering] = {
    f"ai.onnx.ml.{kind}": lower
    for family in (features, linear, trees)
    for kind, lower in family.LOWERINGS.items()
}
