"""The files in stored/ were written by the commands. Add new ones; never rewrite them."""

import errno
import json
import os

import pytest
from load_support import STORED, answer, canned, command

from tokenwire import loadgen
from tokenwire.protocol import CalibrationResults, LoadgenResults

KINDS = {"calibration": CalibrationResults, "loadgen": LoadgenResults}
CALIBRATION = STORED / "calibration-1.json"


@pytest.mark.parametrize("path", sorted(STORED.glob("*.json")), ids=lambda path: path.name)
def test_stored_files_open_whole(path):
    results = KINDS[path.name.partition("-")[0]].from_file(path)
    assert results.traces
    assert results.to_dict() == json.loads(path.read_bytes())


def test_what_is_written_reads_back_equal(tmp_path):
    path = tmp_path / "results.json"
    with canned(*map(answer, range(1, 9))) as server:
        fitted = loadgen.calibrate(server.url, repeats=1, parameters=8e9, output=path)
        assert CalibrationResults.from_file(path) == fitted
        report = loadgen.load(server.url, requests=3, output=path)
        assert LoadgenResults.from_file(path) == report.results


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_file_saved_by_another_editor_opens(encoding, tmp_path):
    path = tmp_path / "fit.json"
    text = json.dumps(json.loads(CALIBRATION.read_bytes()), indent=2, sort_keys=True)
    path.write_text(text, encoding, newline="\r\n")
    assert CalibrationResults.from_file(path) == CalibrationResults.from_file(CALIBRATION)


def with_slope(value):
    wire = json.loads(CALIBRATION.read_bytes())
    wire["performance_model"]["t2ft_slope"] = value
    return json.dumps(wire).encode()


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ((STORED / "loadgen-1.json").read_bytes(), "effective_flops is missing"),
        (with_slope("50"), "performance_model.t2ft_slope must be a number"),
        (with_slope(None), "performance_model.t2ft_slope must be a finite number"),
        (b"[]", "must be an object"),
        (b" \n", "empty"),
        (b'{"max_q":\n 1', "found the end at line 2"),
        (b"// fitted on Monday\n{}", "found '/' at line 1"),
        (b"\x89PNG\r\n", "not JSON"),
        (b"[" * 200_000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_a_calibration_is_refused(data, words, tmp_path, capsys):
    path = tmp_path / "fit.json"
    path.write_bytes(data)
    done = command(capsys, "mock", "--port", 0, "--calibration", path)
    [line] = done.err.splitlines()
    assert done.status == 1
    assert f"{path} is not a calibration" in line
    assert words in line


@pytest.mark.parametrize(
    ("options", "words"),
    [([STORED / "absent.json"], "cannot read"), ([CALIBRATION, "--itl-ms", 5], "not both")],
)
def test_the_mock_refuses_a_calibration_it_cannot_use(options, words, capsys):
    done = command(capsys, "mock", "--port", 0, "--calibration", *options)
    assert done.status == 1
    assert words in done.err


@pytest.mark.parametrize("name", ["absent/run.json", ""])
def test_an_unwritable_output_is_found_before_the_run(name, tmp_path, capsys):
    with canned(answer()) as server:
        done = command(capsys, "load", server.url, "--output", tmp_path / name)
    assert (done.status, server.gets, server.posts) == (1, [], [])
    assert done.err.startswith(f"tokenwire: cannot write {tmp_path / name}: ")


def test_a_failed_write_leaves_the_old_file_and_shows_the_table(tmp_path, capsys, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "run.json"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with canned(answer()) as server:
        done = command(capsys, "load", server.url, "--requests", 2, "--output", path)
    assert (done.status, list(tmp_path.iterdir()), path.read_text()) == (1, [path], "old")
    assert done.err.endswith(f"cannot write {path}: No space left on device\n")
    assert "2 succeeded" in done.out
