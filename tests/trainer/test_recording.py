"""The ledger, the explicit API, and the attaching of probes, with no framework."""

import textwrap

import pytest

from disttrain_trainer import ledger, step, versions


@pytest.fixture
def path(tmp_path):
    file = tmp_path / "ledger"
    file.write_bytes(bytes(ledger.SIZE))
    return file


def test_a_write_cut_short_at_any_byte_leaves_whole_totals(path):
    writer, totals = ledger.Ledger(str(path)), ledger.Totals()
    images = []
    for number in range(3):
        totals.add(number, 0.01, 0.01, steps=1, examples=8)
        writer.write_step(totals, 0.01, steps=1, examples=8)
        images.append(path.read_bytes())
    before, after = images[1:]
    seen = set()
    for cut in range(512):
        path.write_bytes(after[:cut] + before[cut:])
        reader = ledger.Ledger(str(path))
        read = reader.totals()
        reader.close()
        seen.add((read.steps, read.examples, sum(read.buckets)))
    assert seen == {(2, 16, 2), (3, 24, 3)}


def test_a_call_of_many_steps_fills_the_bucket_of_one():
    totals = ledger.Totals()
    totals.add(now=1, seconds=0.08, elapsed=0.08, steps=10, examples=None)
    assert totals.buckets[ledger.BUCKET_ENDS.index(0.01)] == 10


def test_without_a_supervisor_step_only_runs_its_block(capfd):
    with pytest.raises(KeyError), step(examples=3):
        raise KeyError
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("arguments", "error"), [({"examples": 1.5}, TypeError), ({"steps": 0}, ValueError)])
def test_step_names_a_bad_argument(arguments, error):
    with pytest.raises(error, match=next(iter(arguments))), step(**arguments):
        pass


def test_an_unknown_version_warns_once(capfd):
    assert versions.known("Example", "2.10.0rc1", "2.9", "2.10", "on we go")
    assert not any(versions.known("Example", version, "2.9", "2.10", "on we go") for version in ["2.11"] * 2)
    assert (
        capfd.readouterr().err
        == "disttrain: DistTrain knows Example 2.9 to 2.10, and this is 2.11: on we go.\n"
    )


def test_a_probe_that_cannot_attach_leaves_a_note_and_the_import_intact(supervise, tmp_path):
    (tmp_path / "tensorflow.py").write_text("__version__ = '9.0'")
    script = """
        import importlib.util, sys
        assert importlib.util.find_spec("tensorflow") and "tensorflow" not in sys.modules
        import tensorflow
        print(type(tensorflow.__loader__).__name__)
    """
    supervisor = supervise(textwrap.dedent(script), env={"PYTHONPATH": str(tmp_path)})
    notes = supervisor.final()["notes"]
    assert supervisor.stdout == "SourceFileLoader\n"
    assert any("this is 9.0" in note for note in notes)
    assert any("training goes on" in note for note in notes)
