"""Fourier transforms of floats: the reference against ONNX Runtime, and the C against that."""

import numpy as np
import pytest

from codegen.emit.build import build
from codegen.harness.verify.compare import tolerance
from codegen.harness.verify.layers import verify
from codegen.harness.verify.noise_floor import NoiseFloor
from codegen.ops.signal.spectra import COMPLEX_PARTS
from codegen.plan.slices.tiling import Tiling
from codegen.support.errors import Refusal
from codegen.target.options import Goal
from tests.support.builder import Layer, Tensor, constant, model
from tests.support.commands import lite2c
from tests.support.compiling import assert_reference_matches, assert_verifies, faults
from tests.support.onnx_nets import (
    Net,
    analysed,
    assert_c_matches_reference,
    assert_close,
    assert_matches_runtime,
    kinds,
    random_case,
    reference_outputs,
)


def hann(length):
    return np.hanning(length).astype(np.float32)


def transforms(net, size):
    """Each kind of DFT of one size."""
    real, both, half = net.input(2, size, 1), net.input(2, size, 2), net.input(2, size // 2 + 1, 2)
    return [
        net.DFT(real, onesided=1),
        net.DFT(real),
        net.DFT(real, inverse=1),
        net.DFT(both),
        net.DFT(both, inverse=1),
        net.DFT(half, size, inverse=1, onesided=1),
    ]


def numpys_transforms(size, real, both, half):
    real, both, half = real[..., 0], both @ [1, 1j], half @ [1, 1j]
    fft = np.fft
    spectra = fft.rfft(real), fft.fft(real), fft.ifft(real), fft.fft(both), fft.ifft(both)
    parts = [np.stack([spectrum.real, spectrum.imag], -1) for spectrum in spectra]
    return [values.astype(np.float32) for values in (*parts, fft.irfft(half, size)[..., None])]


@pytest.mark.slow
@pytest.mark.parametrize(
    "sizes",
    [
        [1, 2, 4, 22, 49, 143],
        [400, 480],
    ],
    ids=str,
)
def test_each_kind_of_dft_is_right_at_any_size(sizes, tmp_path):
    net = Net()
    analysis = analysed(net.save(tmp_path, *(y for size in sizes for y in transforms(net, size))))
    case = random_case(analysis)
    expected = (numpys_transforms(n, *case[3 * i : 3 * i + 3]) for i, n in enumerate(sizes))
    assert_close(reference_outputs(analysis, case), [y for some in expected for y in some], 1e-6)
    assert_c_matches_reference(analysis)


@pytest.mark.slow
def test_axes_lengths_and_windows_match_the_runtime(tmp_path):
    net = Net()
    block, sound, both = net.input(2, 12, 5, 1), net.input(2, 100, 1), net.input(1, 40, 2)
    outputs = [
        *(net.DFT(block, size, 1, onesided=1) for size in (8, 15, 16)),
        *(net.DFT(block, 8, axis) for axis in (2, -2)),
        net.DFT(both, inverse=1, onesided=1),
        net.STFT(sound, 7, net.HannWindow(20)),
        net.STFT(sound, 30, net.HammingWindow(15, periodic=0), 15),
        net.STFT(sound, 8, net.BlackmanWindow(16), onesided=0),
        net.STFT(both, 4, "", 10, onesided=0),
        net.MatMul(net.input(3, 129), net.MelWeightMatrix(20, 256, 16000, 20.0, 7600.0)),
    ]
    assert_c_matches_reference(assert_matches_runtime(net.save(tmp_path, *outputs)))


@pytest.mark.parametrize("size", [6, 24])
def test_a_real_inverse_drops_bins_or_adds_zeros_to_suit_its_length(size, tmp_path):
    net = Net()
    analysis = analysed(
        net.save(tmp_path, net.DFT(net.input(1, 9, 2), size, inverse=1, onesided=1))
    )
    (bins,) = random_case(analysis)
    expected = np.fft.irfft(bins @ [1, 1j], size)[..., None].astype(np.float32)
    assert_close(reference_outputs(analysis, [bins]), [expected])


def tflites_transform(length, size):
    sizes, shape = constant([1, size], np.int32), (3, 1, size // 2 + 1)
    transform = Layer("RFFT2D", [Tensor((3, 1, length)), sizes], Tensor(shape, "complex64"))
    parts = (Layer(kind, [transform.output], Tensor(shape)) for kind in COMPLEX_PARTS)
    return [transform, *parts]


@pytest.mark.slow
def test_tflites_transform_matches_litert_and_its_c_the_reference():
    stack = [*tflites_transform(25, 32), *tflites_transform(20, 16)]
    noise = np.random.default_rng(0).uniform(-1, 1, (3, 1, 25)).astype(np.float32)
    assert_reference_matches("litert", model(*stack), cases=[[noise, noise[..., :20].copy()]])
    assert_verifies(model(*stack, *tflites_transform(9, 9)))


@pytest.mark.slow
def test_the_logarithm_of_an_empty_bin_is_not_taken_for_a_fault(tmp_path):
    """The made-up cases include constants, for which most bins hold only rounding errors."""
    pytest.importorskip("onnxruntime", reason="needs the onnxruntime wheel")
    net = Net()
    spectrum = net.STFT(net.input(1, 720, 1), 160, net.HannWindow(400))
    path = net.save(tmp_path, net.Log(net.Max(net.ReduceSumSquare(spectrum, [-1]), 1e-10)))
    lite2c(f"verify {path} --against onnxruntime")


def test_the_noise_floor_excuses_nothing_on_a_signal_that_fills_its_bins(tmp_path):
    net = Net()
    power = net.ReduceSumSquare(net.STFT(net.input(1, 64, 1), 16, hann(32)), [-1])
    analysis = analysed(net.save(tmp_path, net.Log(net.Max(power, 1e-10))))
    floor = NoiseFloor(analysis.source)
    case = random_case(analysis)
    assert floor.after(case)[0] < tolerance(*reference_outputs(analysis, case))
    assert floor.after([np.zeros((1, 64, 1), np.float32)]) == [0]


def centred(net, samples, hop, mode="reflect", batch=1):
    """As PyTorch writes torch.stft, with its bins before its frames."""
    sound = net.Reshape(net.input(batch, samples), [1, batch, samples])
    sound = net.Reshape(net.Pad(sound, [0, 0, 8, 0, 0, 8], mode=mode), [batch, -1, 1])
    return net.Transpose(net.STFT(sound, hop, hann(16), 16), perm=[0, 2, 1, 3])


def from_parts(net, spectrum):
    real, imag = (net.Gather(spectrum, part, axis=-1) for part in (0, 1))
    return net.Add(net.Mul(real, real), net.Pow(imag, 2.0))


@pytest.mark.parametrize(
    "measure",
    [
        lambda net, z: net.ReduceL2(z, [-1], keepdims=0),
        lambda net, z: net.Pow(net.ReduceL2(z, [-1], keepdims=0), 2.0),
        lambda net, z: net.ReduceSum(net.Pow(z, 2.0), [-1], keepdims=0),
        lambda net, z: net.Sqrt(from_parts(net, z)),
    ],
)
def test_an_stft_takes_over_its_padding_and_its_power(measure, tmp_path):
    net = Net()
    mel = (np.eye(32, 9) * 2).astype(np.float32)
    bands = net.Transpose(net.MatMul(mel, measure(net, centred(net, 64, 4))), perm=[0, 2, 1])
    analysis = assert_matches_runtime(net.save(tmp_path, bands))
    assert kinds(analysis) == ["STFT", "FULLY_CONNECTED"]
    assert analysis.choices[1].candidates[0].kernel.name == "sparse_f32"


def test_a_sum_over_two_frames_is_not_taken_for_a_power(tmp_path):
    net = Net()
    squares = net.Pow(net.STFT(net.input(1, 16, 1), 8, hann(8)), 2.0)
    assert "SUM" in kinds(assert_matches_runtime(net.save(tmp_path, net.ReduceSum(squares, [1]))))


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 3])
def test_padded_frames_are_right_in_slices(rows, tmp_path):
    net = Net()
    spectra = [centred(net, 64, 4), centred(net, 9, 3, batch=2), centred(net, 50, 20, "constant")]
    outputs = [net.ReduceL2(spectra[0], [-1]), *spectra[1:]]
    analysis = assert_matches_runtime(net.save(tmp_path, *outputs))
    tilings = {op.label: Tiling(rows=rows) for op in analysis.graph.ops if op.kind == "STFT"}
    assert faults(verify(build(analysis, tilings), {"noise": random_case(analysis)})) == []


@pytest.mark.slow
@pytest.mark.parametrize("target", ["host", "arc-emsdp"])
def test_a_spectrogram_is_never_held_whole_when_ram_is_the_goal(target, tmp_path):
    net = Net()
    power = net.Transpose(from_parts(net, centred(net, 1024, 2)), perm=[0, 2, 1])
    path = net.save(tmp_path, net.MatMul(power, net.weights(9, 1)))
    analysis = assert_matches_runtime(path, target=target, goal=Goal.RAM)
    assert analysis.plan.total_size < 4 * 9 * 513
    assert_c_matches_reference(analysis)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda net: net.STFT(net.input(1, 8, 1), 4, hann(16)), "its signal only 8"),
        (lambda net: net.STFT(net.input(1, 32, 1), 0, hann(16)), "a step of 1 or more"),
        (lambda net: net.STFT(net.input(1, 32, 1), 4, hann(8), 16), "a list of 16 values"),
        (lambda net: net.DFT(net.input(1, 8, 3)), "or 2 for complex"),
        (lambda net: net.DFT(net.input(1, 8, 1), 2**16), "from 1 to 32,768"),
        (lambda net: net.DFT(net.input(1, 8, 1), 8, 2), "its axis is the last one"),
    ],
)
def test_transforms_that_do_not_fit_are_refused(make, cause, tmp_path):
    net = Net()
    with pytest.raises(Refusal, match=cause):
        build(analysed(net.save(tmp_path, make(net))))
