"""Has a float model quantised, and checks that the result compiles and keeps its results."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from tempfile import TemporaryDirectory

from codegen.driver.quantization.samples import Spooled, spooled
from codegen.driver.quantization.search import cheapest_mix
from codegen.driver.quantization.trials import Priced, Trials
from codegen.emit.outputs import OutputFile
from codegen.external import quantisers
from codegen.external.child import Dependency
from codegen.external.layers import Bond, Mix, Precision, Survey
from codegen.external.mixes import Mixer
from codegen.external.onnx_quantiser import OnnxQuantiser
from codegen.external.quantisers import Quantiser, Samples
from codegen.external.tflite_quantiser import TfliteQuantiser
from codegen.harness.accuracy.limits import Judge
from codegen.harness.accuracy.losses import layer_losses, output_losses
from codegen.harness.accuracy.scores import task_of
from codegen.harness.inputs.datasets import Dataset
from codegen.harness.verify.against import ModelFile
from codegen.ir import DType, Graph
from codegen.plan.analysis import Analysis
from codegen.report.accuracy import WideLayer, limit_report, quantize_report
from codegen.report.model import Report
from codegen.support import progress
from codegen.support.errors import Obstacle, Refusal, UnsupportedModel

_ACTIVATIONS = {"int8": Precision.INT8, "int16": Precision.INT16}
_SERVING = ("DEQUANTIZE", "QUANTIZE", "TAKE_RESULT", "TAKE_ROWS", "TRANSPOSE")
_REMEDY = "Compile it in float, or quantise it with the tools that exported it."


@dataclass(frozen=True)
class QuantizeJob:
    """A request for one. `analyse` reads a model with the user's options."""

    file: ModelFile
    output: OutputFile
    analyse: Callable[[Path], Analysis]
    activations: str = "int8"
    max_error: float | None = None
    # The layers that the user named.
    keep_float: Sequence[str] = ()
    int16: Sequence[str] = ()

    def __post_init__(self) -> None:
        path, output = self.file.path, self.output.path
        if self.activations not in _ACTIVATIONS:
            raise Refusal(f"Activations cannot be {self.activations!r}. Choose int8 or int16.")
        if output.suffix.lower() != self._suffix:
            raise Refusal(f"The model keeps its format. End {output.name} in {self._suffix}.")
        if any(t.is_quantised or t.is_half for t in self.file.graph.tensors.values()):
            raise Refusal(
                f"{path} is quantised already, or its weights are. Give the float32 original."
            )

    @property
    def graph(self) -> Graph:
        """The float model, with only the ends that a sample has."""
        file, feeding = self.file, {pair.output for pair in self.file.state}
        keys = tuple(key for at, key in enumerate(file.graph.output_keys) if at not in feeding)
        return replace(
            file.graph, inputs=tuple(file.inputs), outputs=tuple(file.outputs), output_keys=keys
        )

    def run(self, dataset: Dataset) -> Report:
        library = self._library
        library.require(f"Quantising {self.file.path.name}")
        with TemporaryDirectory(prefix="lite2c-") as folder:
            data = spooled(dataset, self.graph, self.file.state, Path(folder))
            with self._quantiser(data.samples) as quantiser:
                survey = quantiser.survey()
                judge = self._judge(quantiser, survey, dataset, data)
                scratch = Path(folder, f"model{self._suffix}")
                trials = Trials(quantiser, judge, data.few, self.analyse, scratch)
                result, choices = self._chosen(survey, trials)
                examples = [list(case) for case in quantiser.examples()]
        progress.now("Measuring what each layer loses")
        real, source = self.file.graph, result.analysis.source
        differences = output_losses(real, source, examples)
        for position, errors in enumerate(differences):
            if errors.worst == math.inf:
                raise Refusal(
                    f"Once quantised, the model gives NaN or infinity in output {position}, where "
                    f"the float model does not. {_REMEDY}"
                )
        feeding = {pair.output for pair in self.file.state}
        shown = {at: errors for at, errors in enumerate(differences) if at not in feeding}
        losses = layer_losses(real, source, examples)
        self.output.write(result.draft.content)
        return {
            **quantize_report(result.analysis, dataset, losses, shown),
            **choices,
            "measured_samples": data.measured,
            "output": str(self.output.path),
            "bytes": len(result.draft.content),
            "quantizer": library.title,
            "activations": self.activations,
        }

    @property
    def _suffix(self) -> str:
        return ".onnx" if self.file.is_onnx else ".tflite"

    @property
    def _library(self) -> Dependency:
        return quantisers.FOR_ONNX if self.file.is_onnx else quantisers.FOR_TFLITE

    def _quantiser(self, samples: Samples) -> AbstractContextManager[Quantiser]:
        file, library = self.file, self._library
        if file.is_onnx:
            return library.hosting(_REMEDY, OnnxQuantiser, file.path.absolute(), samples)
        for op in (op for op in file.graph.ops if op.bodies):
            raise Refusal(
                f"{library.title} cannot calibrate {op.title}, a loop or a branch. Export the "
                "model with it unrolled, or compile it in float."
            )
        # Keras takes an embedding's indices as floats, and rounding them would pick other rows.
        has_indices = any(
            op.kind == "CAST" and op.input(0).dtype is DType.FLOAT32 for op in file.graph.ops
        )
        return library.hosting(_REMEDY, TfliteQuantiser, file.flatbuffer, has_indices, samples)

    def _judge(
        self, quantiser: Quantiser, survey: Survey, dataset: Dataset, data: Spooled
    ) -> Judge:
        expected, task = quantiser.outputs(_in_float(survey), slice(None)), None
        # Calibration needs no labels, so those that fit no output are passed over.
        with suppress(Refusal):
            task = task_of(self.graph, dataset)
        shown = (name for name in survey.outputs if name not in survey.state.values())
        picked = [position for position, name in enumerate(shown) if name in survey.picked]
        return Judge(self.graph, expected, picked, self.max_error, task, data.labels)

    def _chosen(self, survey: Survey, trials: Trials) -> tuple[Priced, Report]:
        """The draft to write, and the report's part on why it is that one."""
        progress.now("Quantising every layer")
        mixer = Mixer(survey, _ACTIVATIONS[self.activations], {})
        narrowest = result = trials.priced(mixer.mix(mixer.narrowest))
        if by_hand := self._named_layers(survey, narrowest):
            mixer = Mixer(survey, mixer.least, by_hand)
            result = trials.priced(mixer.mix(mixer.narrowest))
        self._check(result.analysis, narrowest.analysis)
        chosen = mixer.narrowest
        if not trials.judge.accepts(trials.measurement(mixer.mix(chosen)), is_selected=False):
            chosen = cheapest_mix(mixer, trials)
            result = trials.priced(mixer.mix(chosen))
        drafts = result, narrowest, trials.priced(_in_float(survey))
        report = limit_report(
            trials.judge,
            trials.measurement(mixer.mix(chosen)),
            list(_wide_layers(result, mixer, chosen)),
            [sum(draft.cycles.values()) for draft in drafts],
        )
        target = result.analysis.options.target.name
        return result, {**report, "target": target, "trials": trials.count}

    def _named_layers(self, survey: Survey, narrowest: Priced) -> Mix:
        """The user's names are those that lite2c shows for either model, or the file's own."""
        layers = {layer.name: layer for layer in survey.layers}
        origins = dict(enumerate(survey.origins))
        known: Mapping[str, str | None] = {
            **{op.label: narrowest.owner(op) for op in narrowest.analysis.graph.ops},
            **survey.aliases,
            **{name: name for name in layers},
            **{op.label: own for op in self.file.graph.ops if (own := origins.get(op.index))},
        }
        chosen: dict[str, Precision] = {}
        requests = [("--keep-float", name, Precision.FLOAT) for name in self.keep_float]
        requests += [("--int16", name, Precision.INT16) for name in self.int16]
        for option, name, precision in requests:
            given = f"{option} {name}"
            if (layer := layers.get(known.get(name) or "")) is None:
                near = get_close_matches(name, [each for each in known if known[each] in layers], 1)
                hint = f"Did you mean {near[0]}? " if near else ""
                raise Refusal(
                    f"{given}: there is no such layer. {hint}`lite2c inspect` lists them."
                )
            if precision is not Precision.FLOAT and not layer.can_be_integer:
                raise Refusal(f"{given}: that layer can only be in float. Leave it out.")
            if chosen.setdefault(layer.name, precision) is not precision:
                raise Refusal(f"--keep-float and --int16 both name {name}. Choose one.")
        return chosen

    def _check(self, result: Analysis, narrowest: Analysis) -> None:
        if result.obstacles:
            remedy = "Name the layer in --keep-float, or compile the model in float."
            raise UnsupportedModel(
                Obstacle(f"once it is quantised, {each.cause}", remedy, each.layer)
                for each in result.obstacles
            )
        if not any(
            op.output.is_quantised for own in (result, narrowest) for op in own.source.all_ops
        ):
            raise Refusal(
                f"No layer of {self.file.path.name} would gain from {self.activations}. "
                "Compile it as it is."
            )


def _in_float(survey: Survey) -> Mix:
    return dict.fromkeys((layer.name for layer in survey.layers), Precision.FLOAT)


def _wide_layers(result: Priced, mixer: Mixer, chosen: Mix) -> Iterator[WideLayer]:
    """Without those that only convert or move values for another."""
    layers = {layer.name: layer for layer in mixer.survey.layers}
    for op, cycles in result.cycles.items():
        if (owner := result.owner(op)) is None or op.kind in _SERVING:
            continue
        leader = mixer.leaders[owner]
        if leader != owner and layers[owner].bond is Bond.MOVES:
            continue
        if leader in mixer.by_hand or chosen.get(leader, mixer.least) > mixer.least:
            # A layer that has no int16 version got another type than the mix asked for.
            dtype = (op.joined or (op,))[0].output.dtype
            yield WideLayer(op, str(dtype), "hand" if leader in mixer.by_hand else "error", cycles)
