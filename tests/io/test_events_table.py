import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from skecog.io import read_events

CLEAN = "onset,duration,image id,block\n1.5,0.25,007,1\n2.125,n/a,010,1\n1003.0,0.25,100,2\n"
SAVED = {
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows": CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "header": CLEAN.replace("onset,duration,image id", " ONSET , Duration,Image  Id "),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": 'Run 1, 19" screen; onsets\n\n' + CLEAN,
    "separator hint": "sep=,\n" + CLEAN,
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "quotes": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "empty cell": CLEAN.replace("n/a", ""),
    "R's missing value": CLEAN.replace("n/a", "NA"),
}


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "events.csv").write_bytes(text.encode(options.get("encoding", "utf-8")))
        return read_events(tmp_path / "events.csv", **options)

    return read


def test_clean_table(read):
    table = read(CLEAN)
    assert table["onset"].tolist() == [1.5, 2.125, 1003.0]
    assert table["image_id"].tolist() == ["007", "010", "100"]
    np.testing.assert_array_equal(table["duration"], [0.25, np.nan, 0.25])
    assert table["block"].dtype == np.int64


@pytest.mark.parametrize("form", SAVED)
def test_as_people_save_it(read, form):
    assert_frame_equal(read(SAVED[form]), read(CLEAN))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "onset\tid\n1,234\ta\n2,468\tb\n",
            "'1,234' in line 2.*decimals or thousands.*decimal=','",
        ),
        ("onset;id\n900;a\n1.234;b\n", "'1.234' in line 3.*decimals or thousands"),
        ("onset;id\n1,5;a\n2,5;a\n1.234,5;b\n", "'1.234,5' in line 4"),
        ("onset;id\n1,5;a\n2,5;a\n3.5;b\n", "'3.5' in line 4"),
        ("title\nonset,id\n1.5,a\n\n2.5 s,b\n", "'2.5 s' in line 5"),
        ("onset,id\n00:01.5,a\n", "'00:01.5' in line 2"),
        ("onset,id\n1,5,a\n2,5,b\n", "Expected 2 fields in line 2.*decimal commas"),
        ("onset,id\n1.5,a\nonset,id\n", "'onset' in line 3"),
        ('onset,id\n1.5,"a\n2.5,b\n3.5,c"\n', "quote in line 2"),
        ("onset,Onset\n1,2\n", "'onset'.* twice"),
        ("start,id\n1,a\n", r"no column 'onset'.*\['start', 'id'\].*onset="),
        ("", "no column 'onset'"),
    ],
)
def test_ambiguity_is_named(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_decimal_mark_is_settled_by_the_table_or_the_user(read):
    assert read("onset\tduration\n1,234\t0,5\n")["onset"].item() == 1.234
    assert read("onset;id\n1,234;a\n")["onset"].item() == 1.234
    assert read("onset\tid\n1,234\ta\n", decimal=",")["onset"].item() == 1.234
    assert read("onset\n1,5\n")["onset"].item() == 1.5


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_usual_encodings_need_no_option(tmp_path, encoding):
    (tmp_path / "events.csv").write_text("onset,id\n1,caf\u00e9\n2,Stra\u00dfe\n", encoding)
    assert read_events(tmp_path / "events.csv")["id"].tolist() == ["caf\u00e9", "Stra\u00dfe"]


def test_utf8_is_never_taken_for_another_encoding(read):
    table = read("onset\tid\n\u221210.5\tcaf\u00e9\n\u22122.5\tcafe\u0301\n")
    assert table.to_dict("list") == {"onset": [-10.5, -2.5], "id": ["caf\u00e9"] * 2}


def test_another_encoding_can_be_given(read):
    assert read("onset,id\n1,\u732b\n", encoding="shift_jis")["id"].item() == "\u732b"


def test_a_wrong_stimulus_column_lists_the_columns(read):
    with pytest.raises(ValueError, match="'image'.*'image_id', 'block'"):
        read(CLEAN, stimulus="image")


@given(st.lists(st.from_regex(r"[+-]?[0-9][0-9.eE]{0,20}", fullmatch=True), min_size=1))
def test_ids_survive(tmp_path_factory, ids):
    path = tmp_path_factory.mktemp("events") / "events.tsv"
    pd.DataFrame({"onset": 1.5, "id": ids}).to_csv(path, sep="\t", index=False)
    assert list(map(str, read_events(path, stimulus="id")["id"])) == ids


def test_words_that_pandas_takes_for_missing_stay(read):
    assert read("onset,id\n1,None\n2,null\n3,face\n")["id"].tolist() == ["None", "null", "face"]


def test_a_dataframe_is_not_modified():
    table = pd.DataFrame({"Onset": ["1.5", "2"], "ID": ["1", "2"]}, index=[5, 5])
    before = table.copy()
    assert read_events(table).to_dict("list") == {"onset": [1.5, 2.0], "id": ["1", "2"]}
    assert_frame_equal(table, before)


def test_published_tables_read_as_pandas_reads_them(data_dir):
    paths = sorted(data_dir.glob("bids_tables/**/*_events.tsv"))
    assert len(paths) == 17
    for path in paths:
        expected = pd.read_csv(path, sep="\t")
        assert_frame_equal(read_events(path), expected.rename(columns=str.lower), check_dtype=False)


def test_onsets_may_be_bytes():
    assert read_events(pd.DataFrame({"onset": [b"1.5", b"2"]}))["onset"].tolist() == [1.5, 2]


def test_a_workbook(tmp_path):
    path, table = (
        tmp_path / "events.xlsx",
        {"onset": [1.234, 5], "id": ["007", "7"], "ok": [True, False]},
    )
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"note": ["0,5"]}).to_excel(book, sheet_name="about")
        pd.DataFrame(table).to_excel(book, sheet_name="run 1", startrow=2, startcol=1, index=False)
    assert read_events(path).to_dict("list") == table
    with pytest.raises(ValueError, match="no column 'start'.*about"):
        read_events(path, onset="start")
    with pd.ExcelWriter(path, mode="a") as book:
        pd.DataFrame({"onset": [9]}).to_excel(book, sheet_name="run 2", index=False)
    with pytest.raises(ValueError, match="'run 1', 'run 2'.*sheet="):
        read_events(path)
    assert read_events(path, sheet="run 2")["onset"].tolist() == [9]
