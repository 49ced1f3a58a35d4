"""What all formats share: decoding, the reader of tables, and how a run ended."""

import pytest
from logs.reading import CASES, curve, write

from optbench.common.errors import InputError
from optbench.common.text import to_text
from optbench.common.warnings import collecting_warnings
from optbench.logs.endings import with_statuses
from optbench.logs.log_file import ReadOptions
from optbench.logs.pipeline import read_logs
from optbench.logs.tables import tables_of

RECIPE = "name: x\ndata: digits\nmodel: mlp\noptimizers: [adam]\n# {}"
EVENTS = CASES / "tensorboard_events/runs/adamw/seed0/events.out.tfevents.1800000000.box.1.0"


def curves_in(path):
    with collecting_warnings() as warnings:
        runs, _ = read_logs([path], ReadOptions())
        curves = tables_of(runs).curves
    return curves, [warning.message for warning in warnings]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_short_text_with_one_special_character_is_read_as_written(encoding):
    for word in ("café", "µP", "± 1", "a – b", "°", "€"):
        assert to_text(RECIPE.format(word).encode(encoding)) == RECIPE.format(word)


@pytest.mark.parametrize("text", ["", "BM25", "\x1b[0m1\b\b", "Ã©", "# coding: latin-1\né"])
def test_valid_utf8_is_always_utf8(text):
    assert to_text(text.encode()) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_colours_and_progress_bars_do_not_hide_the_encoding(encoding):
    text = "\x1b[32mmünz\x1b[0m 1/2\b\b\b2/2 loss 0.5\n" * 5
    assert to_text(text.encode(encoding)) == text


def test_a_special_character_far_into_a_file_decides_its_encoding():
    text = "adam,1,0.5\n" * 50_000 + "münz,1,0.5\n"
    assert to_text(text.encode("cp1252")) == to_text(text.encode()) == text


@pytest.mark.parametrize(
    "rows",
    [
        '100,3.25,"two\nlines"\n200,1.25,\n',
        "100,3.25,,,\n200,1.25,,,\n",
        "100,3.25,\n200,1.25,\n\x1a",
        "100,3.25,\n200,9.25,\n300,9.25,\n200,1.25,\n300,1.25,\n",
        "100,3.25,\n200,1.25,\n300,2.",
    ],
    ids=["note", "spare cells", "end mark", "resume", "cut off"],
)
def test_our_own_table_is_read_like_a_trainers(tmp_path, rows):
    lines = [f"lion,{x}" if x[:1].isdigit() else x for x in rows.splitlines(keepends=True)]
    files = {
        "theirs/lion.csv": "step,val_loss,note\n" + rows,
        "ours/lion.csv": "optimizer,step,val_loss,note\n" + "".join(lines),
    }
    write(tmp_path, files)
    theirs, their_warnings = curves_in(tmp_path / "theirs")
    ours, our_warnings = curves_in(tmp_path / "ours")
    assert list(ours.val_loss) == list(theirs.val_loss)
    assert ours.val_loss.iloc[-1] == 1.25
    assert our_warnings == [x.replace("theirs", "ours") for x in their_warnings]


@pytest.mark.parametrize(
    ("log", "exit_code", "status"),
    [
        (curve(1, (1, 2)), None, "unfinished"),
        (curve(1, (1, 2)), 0, "finished"),
        (curve(1), 1, "failed"),
        (curve(1) + "4,nan\n", 0, "diverged"),
    ],
)
def test_an_exit_code_outranks_a_runs_length_but_not_divergence(tmp_path, log, exit_code, status):
    files = {"lion_seed0.csv": curve(2), "lion_seed1.csv": curve(3), "lion_seed2.csv": log}
    labelled, _ = read_logs([write(tmp_path, files)], ReadOptions())
    labelled[-1].run.exit_code = exit_code
    tables = tables_of(labelled)
    runs, _ = with_statuses(tables.runs, tables.curves, "val_loss")
    assert list(runs.status) == ["finished", "finished", status]


def test_an_event_file_may_be_cut_anywhere_in_its_last_record(tmp_path):
    whole, _ = curves_in(EVENTS)
    data = EVENTS.read_bytes()
    for kept in (1, 8, 12, 13):
        curves, warnings = curves_in(write(tmp_path, {"a/tfevents": data + data[:kept]}))
        assert curves.equals(whole)
        assert "the last record is cut off" in warnings[0]


def test_a_changed_byte_in_an_event_is_noticed(tmp_path):
    data = bytearray(EVENTS.read_bytes())
    data[-5] ^= 1
    with pytest.raises(InputError, match="damaged event file"):
        curves_in(write(tmp_path, {"a/tfevents": bytes(data)}))
