"""The benchmarks are fair and their reports add up. Nothing here depends on a speed."""

import json
import time
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_allclose
from pympl_bench import peers, report, timing
from pympl_bench.cli import main
from pympl_bench.options import Options
from pympl_bench.results import Result
from pympl_bench.suites import SUITES
from pympl_bench.workloads import ACTIVATIONS, LOSSES, WORKLOADS, Workload, draw_workload

OPTIONS = Options(threads=1, peers=peers.ALL, rounds=2, scale=1, seed=0, shapes=1)
# One batch, so that the order of the rows cannot matter.
SMALL = Workload((5, 7, 6, 3), batch=24, rows=24, lr=0.02, dtype="float64")
SHORT_RUN = ["--rounds", "1", "--scale", "0.002", "--shapes", "2"]


@pytest.fixture
def impatient(monkeypatch):
    """Without the waits that only the accuracy of a timing needs."""
    monkeypatch.setattr(timing, "_MOST_NAPS", 0)
    monkeypatch.setattr(timing, "_LOOP_SECONDS", 0)
    monkeypatch.setattr("pympl_bench.suites.process._INTERRUPT_AFTER_SECONDS", 0.02)


@pytest.mark.parametrize(
    ("changes", "with_sklearn"),
    [
        ({}, True),
        ({"sizes": (5, 7, 4), "optimizer": "sgd", "activation": "tanh"}, True),
        ({"loss": "binary_cross_entropy", "activation": "sigmoid"}, True),
        ({"loss": "mse", "activation": "identity", "optimizer": "sgd"}, True),
        ({"loss": "poisson", "sizes": (5, 7, 1), "dtype": "float32"}, True),
        ({"loss": "mae", "activation": "prelu", "optimizer": "sgd"}, False),
        ({"loss": "huber", "activation": "elu"}, False),
        ({"activation": "leaky_relu"}, False),
        ({"activation": "selu", "sizes": (5, 7, 3)}, False),
        ({"activation": "mish", "sizes": (5, 7, 3)}, False),
    ],
    ids=str,
)
def test_every_contender_trains_the_same_network(changes, with_sklearn):
    curves = {}
    for name, training in peers.trainings(replace(SMALL, **changes), OPTIONS).items():
        curves[name] = [training.epoch() or training.loss for _ in range(4)]
    ours = curves.pop("pympl")
    assert ours[-1] < ours[0]
    assert list(curves) == ["jax", "torch", "sklearn"][: 2 + with_sklearn]
    for name, curve in curves.items():
        assert_allclose(curve, ours, rtol=1e-4, err_msg=name)


def test_two_classes_start_from_the_same_function_in_scikit_learns_one_output():
    ours, theirs = peers.trainings(replace(SMALL, sizes=(5, 7, 2)), OPTIONS, ["sklearn"]).values()
    ours.epoch()
    theirs.epoch()
    assert theirs.loss == pytest.approx(ours.loss)


def test_every_contender_drops_units_at_the_same_rate():
    plain = Workload((5, 7, 3), batch=20_000, rows=20_000, loss="mse")
    contenders = peers.trainings(replace(plain, dropout=0.5), OPTIONS)
    without = peers.trainings(plain, OPTIONS, names=())["pympl"]
    for training in [without, *contenders.values()]:
        training.epoch()
    assert list(contenders) == ["pympl", "jax", "torch"]
    assert contenders["pympl"].loss > 1.2 * without.loss
    assert_allclose([t.loss for t in contenders.values()], contenders["pympl"].loss, rtol=0.05)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_contender_predicts_the_same_outputs(activation):
    workload = replace(SMALL, activation=activation, dtype="float32")
    calls = peers.predictors(workload, workload.model(), workload.data()[0], OPTIONS)
    assert list(calls) == ["pympl", *peers.PREDICTORS]
    for name, call in calls.items():
        assert_allclose(call(), calls["pympl"](), atol=1e-5, err_msg=name)


def test_flops_match_a_count_by_hand():
    forward = weight_gradients = 784 * 256 + 256 * 10
    assert WORKLOADS["textbook"].step_flops == 2 * 256 * (forward + weight_gradients + 256 * 10)


def test_the_sweep_is_seeded_and_covers_its_ranges():
    rng = np.random.default_rng(1)
    drawn = [draw_workload(rng) for _ in range(1000)]
    assert drawn[0] == draw_workload(np.random.default_rng(1))
    assert {w.activation for w in drawn} == set(ACTIVATIONS)
    assert {w.loss for w in drawn} == set(LOSSES)
    assert {len(w.sizes) - 2 for w in drawn} == set(range(1, 13))
    for values, low, high in [
        ([w.batch for w in drawn], 1, 10_000),
        ([w.sizes[-1] for w in drawn], 1, 1000),
        ([width for w in drawn for width in w.sizes[:-1]], 3, 2000),
    ]:
        assert min(values) == low
        assert 0.9 * high < max(values) <= high


def test_contenders_take_turns_under_the_thread_limit():
    def most_threads():
        return max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())

    turn = iter(range(4)).__next__
    samples = timing.interleave({"a": turn, "threads": most_threads, "b": turn}, OPTIONS)
    assert samples == {"a": [0, 2], "threads": [1, 1], "b": [1, 3]}


def test_settle_waits_until_the_process_stops_using_the_cpu(monkeypatch):
    spinning, idle = [0, 0.01, 0.01, 0.02], [0.02, 0.02]
    readings = iter([*spinning, *idle, "unread"])
    monkeypatch.setattr(time, "process_time", readings.__next__)
    timing.settle()
    assert list(readings) == ["unread"]


def test_tables_hold_medians_ratios_and_geometric_means():
    results = {
        "a": Result("A", {"us": [9e-6, 1e-6, 2e-6], "x": [4e-6], "y": [2e-5]}),
        "b": Result("B", {"us": [0.9996], "x": [7.9968]}, checks={"loss": {"us": 0.5}}),
    }
    lines = report.tables(results).splitlines()
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    assert cells[0] == ["case", "us", "x", "y", "fastest"]
    assert cells[2:5] == [
        ["a", "2 µs", "4 µs (2.00×)", "20 µs (10.0×)", "2.00×"],
        ["b", "1 s", "8 s (8.00×)", "", "8.00×"],
        ["geometric mean", "", "4.00×", "10.0×", "4.00×"],
    ]
    assert cells[-1] == ["b", "B", "0.5"]


@pytest.mark.usefixtures("impatient")
def test_own_shape_is_printed_saved_and_drawn(tmp_path, capsys):
    files = ["--json", str(tmp_path / "r.json"), "--plot", str(tmp_path / "r.png")]
    main(["--sizes", "9,8,3", "--batch", "16", "--rows", "64", "--peers", "sklearn", *files])
    assert "9-8-3 relu, float32, batch 16" in capsys.readouterr().out
    case = json.loads((tmp_path / "r.json").read_text())["suites"]["train"]["cases"]["custom"]
    ours, theirs = (np.median(case["samples"][name]) for name in ("pympl", "sklearn"))
    assert case["ratios"] == {"sklearn": theirs / ours}
    assert case["figures"]["rows/s"] == 16 / ours
    assert (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")


def test_the_sweep_lists_the_worst_ratio_first(monkeypatch, capsys):
    cases = {f"case{r}": lambda r=r: Result("", {"us": [1], "x": [r]}) for r in (2, 3, 1)}
    monkeypatch.setitem(SUITES, "sweep", lambda options: cases)
    main(["sweep"])
    output = capsys.readouterr().out
    assert output.index("case1") < output.index("case2") < output.index("case3")


def test_a_failing_case_does_not_hide_the_earlier_ones(monkeypatch, capsys):
    cases = {
        "early": lambda: Result("", {"us": [1]}),
        "late": mock.Mock(side_effect=OSError("why")),
    }
    monkeypatch.setitem(SUITES, "train", lambda options: cases)
    with pytest.raises(SystemExit, match="1"):
        main([])
    output = capsys.readouterr()
    assert "early" in output.out
    assert "why" in output.err


ONE_CASE_OF = {
    "train": "tabular",
    "sweep": "1",
    "peak": "tanh-float64",
    "threads": "tiny",
    "step": "tiny",
    "bfloat16": "accuracy",
    "row": "tiny",
    "predict": "tabular",
    "csr": "train",
    "prune": "predict",
    "augment": "shift-flip",
    "loo": "float32",
    "sklearn": "partial_fit",
    "memory": "predict",
    "leaks": "steps",
    "startup": "import",
    "busy": "tiny",
    "denormals": "adamw",
    "interrupt": "short-epochs",
    "scaling": "tiny",
}


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("suite", SUITES)
def test_every_suite_measures_something(suite, tmp_path):
    case, path = ONE_CASE_OF[suite], tmp_path / "results.json"
    main(
        [
            f"{suite}/{case}",
            *SHORT_RUN,
            "--threads",
            "1",
            "--peers",
            "sklearn,torch",
            "--json",
            str(path),
        ]
    )
    result = json.loads(path.read_text())["suites"][suite]["cases"][case]
    assert result["medians"]
    assert all(0 < value < np.inf for value in result["medians"].values()) or result["unit"] == "B"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("huge", "no workload or suite is named 'huge'"),
        ("train/huge", "train has no case 'huge'"),
        ("--sizes 784", "expected widths"),
        ("--sizes 784,0,10", "expected widths"),
        ("--batch 0", "expected a positive number"),
        ("--peers keras", "keras is not an installed peer"),
        ("--json absent/results.json", "there is no folder absent"),
        ("tiny --dropout 2", "ropout"),
    ],
)
def test_bad_arguments_are_named(arguments, message, capsys):
    with pytest.raises(SystemExit) as stop:
        main(arguments.split())
    assert stop.value.code != 0
    assert message in capsys.readouterr().err
