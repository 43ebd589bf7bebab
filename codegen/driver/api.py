"""The Python API, which the command line uses too. `docs/python.md` is its manual."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal, Unpack

from numpy.typing import ArrayLike

from codegen.driver.extras import render_extras
from codegen.driver.inputs import data_files, model_files, option_files
from codegen.driver.pipeline import analyse_file
from codegen.driver.rewriting import rewritten_file
from codegen.driver.settings import (
    DataKeywords,
    DataSettings,
    File,
    Keywords,
    Settings,
)
from codegen.driver.spellings import least_accuracy, share_of
from codegen.emit.build import Build, build
from codegen.emit.outputs import OutputFile, OutputFolder, write_folders
from codegen.harness.bench import measure as benching
from codegen.harness.bench.stopwatch import is_this_machine
from codegen.harness.inputs.fitting import FileHints, Reading, given_readings
from codegen.harness.inputs.hops import streamed_cases
from codegen.harness.inputs.input_files import read_files
from codegen.harness.inputs.recordings import cases_of
from codegen.harness.run.executors import run_model
from codegen.harness.run.workspace import Case
from codegen.harness.verify import layers as verifying
from codegen.harness.verify.stimuli import stimuli
from codegen.ir import Array, Graph
from codegen.passes.prepare.carry_state import state_pairs
from codegen.plan.analysis import Analysis
from codegen.plugin import load_plugins
from codegen.report.model import (
    Report,
    as_json,
    inspection_report,
    model_report,
    output_reports,
    tensor_report,
)
from codegen.report.results import bench_report, verify_report
from codegen.report.weights import weights_report
from codegen.support.errors import Refusal, UnsupportedModel
from codegen.target.options import Arena, Weights

# What only other commands need is imported where it is used, so that `compile` starts sooner.
if TYPE_CHECKING:
    from codegen.harness.inputs.datasets import Dataset
    from codegen.harness.verify.against import ModelFile

# A file or a folder, or the arrays that an .npz file would hold.
Data = File | Mapping[str, ArrayLike]
Cases = Iterable[Sequence[ArrayLike]]
Runtime = Literal["tflm", "litert", "onnxruntime"]
TimedRuntime = Literal["litert", "onnxruntime"]
Activations = Literal["int8", "int16"]
# One layer's name, or several.
Layers = str | Sequence[str]


@dataclass(frozen=True)
class Compiled:
    """A model's files, by their paths in the output folder, and the content of NAME.json."""

    files: Mapping[str, bytes]
    report: Report
    files_read: tuple[Path, ...] = field(default=(), compare=False)

    def stale(self, output: File) -> list[str]:
        """The files that `write` would change or remove."""
        return list(self._in(output).stale())

    def write(self, output: File) -> list[str]:
        """Returns the files that it changed or removed. If it fails, none has changed."""
        (changes,) = write_folders([self._in(output)], self.files_read)
        return list(changes)

    def _in(self, output: File) -> OutputFolder:
        return OutputFolder(Path(output), self.report["name"], self.files)


class Model:
    """A model that has been read and checked, with its options. `load` makes one."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self._path, self._settings = path, settings
        options = settings.options(path)
        kernels, self._operators = load_plugins(settings.plugin)
        self.analysis: Analysis = analyse_file(
            path, settings.signature, options, kernels, self._operators
        )
        # Holds the file of a model that `_rewritten` made, for as long as the model lasts.
        self._folder: TemporaryDirectory[str] | None = None
        # No output may replace one of these.
        self.files_read = (*model_files(path), *option_files(settings))

    @property
    def inputs(self) -> list[Report]:
        """Each one's name, dtype, shape, scale and zero_point."""
        return list(map(tensor_report, self.analysis.graph.inputs))

    @property
    def outputs(self) -> list[Report]:
        return output_reports(self.analysis.graph)

    def inspect(self) -> Report:
        """What `lite2c inspect --json` prints. It works on a model that cannot be compiled."""
        report, options = inspection_report(self.analysis), self.analysis.options
        report["weights"] = str(options.weights)
        needs_code = options.weights is Weights.SEPARATE or options.arena is Arena.INSTANCE
        try:
            return report | weights_report(self.build) if needs_code else report
        except UnsupportedModel as refusal:
            return report | {"obstacles": list(map(asdict, refusal.obstacles))}

    def compile(self) -> Compiled:
        built = self.build
        texts, own = {**built.sources, **render_extras(built)}, f"{built.options.name}.json"
        if own in texts:
            raise Refusal(f"The report and the package would both be {own}. Choose another --name.")
        files = {name: text.encode() for name, text in texts.items()}
        if built.blob:
            files[built.blob_file] = built.blob.content
        report = {
            **model_report(built.analysis, built.plan),
            **weights_report(built),
            "estimated_code_bytes": built.code_bytes,
            "files": sorted([*files, own]),
        }
        return Compiled({**files, own: as_json(report).encode()}, report, self.files_read)

    def run(self, *inputs: ArrayLike) -> list[Array]:
        """Builds the C and runs it once. Floats for a quantised input are real values.

        Under `stream`, a whole window or a recording gives the outputs after its last hop.
        """
        return self.run_sequence([inputs])[-1]

    def run_sequence(self, cases: Cases, hop: int | None = None) -> list[list[Array]]:
        """Runs one build on each case in turn, and keeps the state between them."""
        return self.run_named(self._given(cases, hop))

    def verify(
        self,
        cases: Cases = (),
        seed: int = 0,
        hop: int | None = None,
        against: Runtime | None = None,
    ) -> Report:
        """What `lite2c verify --json` prints. `ok` is its verdict."""
        return self.verify_named(self._given(cases, hop), seed, against)

    def evaluate(
        self,
        data: Data,
        baseline: "File | Model | None" = None,
        min_accuracy: float | str | None = None,
        **reading: Unpack[DataKeywords],
    ) -> Report:
        """What `lite2c evaluate --json` prints. `ok` says whether it has the least accuracy."""
        from codegen.harness.accuracy import evaluate as evaluating
        from codegen.report.accuracy import evaluation_report

        built, least = self.build, least_accuracy(min_accuracy)
        dataset = _dataset(data, evaluating.sampled_graph(built), reading)
        score = evaluating.score_of(built, dataset)
        if least is not None and not (score.task and score.task.classifier):
            raise Refusal(
                f"A least accuracy needs classes, and there are none in {dataset.name}. Give each "
                "sample's class in y, or a folder for each class."
            )
        other = None if baseline is None else self._baseline(baseline)
        return evaluation_report(built, evaluating.evaluate(built, dataset, score, other), least)

    def quantize(
        self,
        data: Data,
        output: File,
        activations: Activations = "int8",
        *,
        max_error: float | str | None = None,
        keep_float: Layers = (),
        int16: Layers = (),
        **reading: Unpack[DataKeywords],
    ) -> Report:
        """Writes the quantised model, and returns what `lite2c quantize --json` prints."""
        from codegen.driver.quantization.job import QuantizeJob

        if self._settings.channels_last:
            raise Refusal(
                "quantize keeps the file's layout. Give it samples in that layout, and give "
                "--channels-last to compile."
            )
        if self.analysis.obstacles:
            raise UnsupportedModel(self.analysis.obstacles)
        inputs = (*self.files_read, *data_files(data))
        written = OutputFile(Path(output), inputs, (".onnx", ".tflite"))
        source = self._rewritten(takes_branches=True)
        limit = share_of(max_error, "The largest error", "10%")
        named = ([names] if isinstance(names, str) else names for names in (keep_float, int16))
        job = QuantizeJob(source._file, written, source._as_filed, activations, limit, *named)
        return job.run(_dataset(data, job.graph, reading))

    def bench(self, against: TimedRuntime | None = None) -> Report:
        """What `lite2c bench --json` prints."""
        from codegen.harness.bench.wall_time import Rival, check_rival, wall_time
        from codegen.report.wall_time import wall_time_report

        if self.analysis.options.port:
            return self._bench_on_board(against)
        target = self.analysis.options.target
        if rival := None if against is None else Rival(against, self._file):
            check_rival(rival, target)
        if is_this_machine(target):
            return wall_time_report(self.build, wall_time(self.build, rival))
        return bench_report(self.build, benching.bench(self.build))

    # The rest serves the command line, and is not promised to stay.

    def run_named(self, cases: Mapping[str, Case]) -> list[list[Array]]:
        return list(map(self.build.graph.trimmed, run_model(self.build, list(cases.values()))))

    def verify_named(
        self, cases: Mapping[str, Case], seed: int = 0, against: str | None = None
    ) -> Report:
        from codegen.harness.verify.against import check_runtime, compare_with
        from codegen.harness.verify.streams import made_up_stream, with_reset
        from codegen.report.accuracy import with_verdict

        built = self.build
        if against is not None:
            check_runtime(against, self._file)
        if self.analysis.stream:
            cases = cases or made_up_stream(self.analysis, seed)
            report = verify_report(built, verifying.verify(built, with_reset(cases)))
        else:
            cases = cases or stimuli(built.graph, seed)
            report = verify_report(built, verifying.verify(built, cases))
        if against is None:
            return report
        return with_verdict(report, compare_with(against, self._file, built, cases))

    def read_cases(
        self, paths: Sequence[Path], hints: FileHints, hop: int | None = None
    ) -> Mapping[str, Case]:
        graph = self.build.graph
        if self.analysis.stream:
            # What a file's numbers mean follows from the layers that read the whole window.
            window, *others = self.analysis.source.inputs
            newest = replace(window, shape=graph.inputs[0].shape)
            graph = replace(self.analysis.source, inputs=(newest, *others))
        return self._cases(read_files(graph, paths, hints), hop)

    @cached_property
    def build(self) -> Build:
        return build(self.analysis)

    def _bench_on_board(self, against: str | None) -> Report:
        from codegen.harness.board.timing import time_on_board
        from codegen.report.board import board_time_report

        if against is not None:
            raise Refusal(
                "bench --against times a runtime on this machine, and --port times the C on a "
                "board. Leave one of them out."
            )
        return board_time_report(self.build, time_on_board(self.build))

    def _given(self, cases: Cases, hop: int | None) -> Mapping[str, Case]:
        graph = self.build.graph
        named = {f"case {number}": given_readings(graph, c) for number, c in enumerate(cases, 1)}
        return self._cases(named, hop)

    def _cases(self, given: Mapping[str, Sequence[Reading]], hop: int | None) -> Mapping[str, Case]:
        if self.analysis.stream:
            return streamed_cases(self.analysis, given, hop)
        return cases_of(self.build.graph, given, hop)

    def _baseline(self, model: "File | Model") -> Build:
        if isinstance(model, Model):
            return model.build
        try:
            return Model(Path(model), self._settings.for_baseline()).build
        except Refusal as error:
            raise Refusal(f"The baseline, {model}: {error}") from error

    @cached_property
    def _file(self) -> "ModelFile":
        from codegen.harness.verify.against import ModelFile

        settings = self._settings
        if settings.fix_input or settings.outputs:
            return self._for_runtimes._file
        has_other_ends = settings.integer_io or settings.channels_last or settings.state
        analysis = self._as_filed(self._path) if has_other_ends else self.analysis
        state = state_pairs(analysis.source, settings.state, analysis.options.rounding)
        return ModelFile(self._path, settings.signature, analysis.source, state)

    @cached_property
    def _for_runtimes(self) -> "Model":
        # The runtime still decides each branch for itself, so that it checks our decisions too.
        return self._rewritten(takes_branches=False)

    def _rewritten(self, takes_branches: bool) -> "Model":
        """This model, from a file that needs neither --fix-input nor --outputs."""
        settings, options = self._settings, self.analysis.options
        file = rewritten_file(
            self._path, settings.signature, options, self._operators, takes_branches
        )
        if file is None:
            return self
        folder = TemporaryDirectory(prefix="lite2c-")
        path = Path(folder.name, self._path.name)
        path.write_bytes(file.content)
        ends = {"fix_input": {}, "outputs": (), "input_shape": file.input_shapes}
        model = Model(path, settings.model_copy(update={**ends, "state": dict(options.state)}))
        model._folder = folder
        return model

    def _as_filed(self, path: Path) -> Analysis:
        ends: dict[str, object] = {"integer_io": False, "channels_last": False, "state": {}}
        ends |= dict.fromkeys(("stream", "stream_axis", "stream_rate"))
        return Model(path, self._settings.model_copy(update=ends)).analysis


def _dataset(data: Data, graph: Graph, reading: DataKeywords) -> "Dataset":
    from codegen.harness.inputs.datasets import open_dataset

    settings = DataSettings.of(reading)
    source = data if isinstance(data, Mapping) else Path(data)
    return open_dataset(source, graph, settings.hints, settings.classes)


def load(model: File, **options: Unpack[Keywords]) -> Model:
    """Reads a .tflite or .onnx file. Raises `Refusal` if that or an option is bad."""
    return Model(Path(model), Settings.of(options))


def compile(model: File, output: File | None = None, **options: Unpack[Keywords]) -> Compiled:
    """Compiles a model, and writes its files into `output` if that is given."""
    compiled = load(model, **options).compile()
    if output is not None:
        compiled.write(output)
    return compiled


def verify(
    model: File,
    cases: Cases = (),
    *,
    hop: int | None = None,
    against: Runtime | None = None,
    **options: Unpack[Keywords],
) -> Report:
    """Builds the C and compares each layer with the reference, by default on made-up cases."""
    return load(model, **options).verify(cases, hop=hop, against=against)


class _ModelAndData(Keywords, DataKeywords):
    pass


def evaluate(
    model: File,
    data: Data,
    baseline: File | Model | None = None,
    min_accuracy: float | str | None = None,
    **options: Unpack[_ModelAndData],
) -> Report:
    """Runs the C on every sample, and scores it against the labels and a baseline."""
    loaded, reading = _loaded(model, options)
    return loaded.evaluate(data, baseline, min_accuracy, **reading)


def quantize(
    model: File,
    data: Data,
    output: File,
    activations: Activations = "int8",
    *,
    max_error: float | str | None = None,
    keep_float: Layers = (),
    int16: Layers = (),
    **options: Unpack[_ModelAndData],
) -> Report:
    """Writes an integer model of the same format to `output`, calibrated on `data`."""
    loaded, reading = _loaded(model, options)
    return loaded.quantize(
        data,
        output,
        activations,
        max_error=max_error,
        keep_float=keep_float,
        int16=int16,
        **reading,
    )


def _loaded(model: File, options: Mapping[str, Any]) -> tuple[Model, dict[str, Any]]:
    """With the options that are left, which are the data's."""
    own = dict(options)
    reading = {key: own.pop(key) for key in DataSettings.model_fields if key in own}
    return load(model, **own), reading
