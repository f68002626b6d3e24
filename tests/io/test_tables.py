import gzip
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

from meanprocess import InputError, MeanprocessWarning
from meanprocess.io import Source, gathered, print_table, read_table, write_table

CLEAN = {"value": [0.5, 1.25, -1200.0], "arm": ["None", "low, slow", "None"]}


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        'value,arm\n0.5,None\n1.25,"low, slow"\n-1200,None\n',
        '\ufeffvalue,arm\r\n0.5,None\r\n1.25,"low, slow"\r\n-1.2e3,None',
        "value;arm\n0,5;None\n1,25;low, slow\n-1.200,0;None\n",
        "sep=;\nvalue;arm\n0,5;None\n1,25;low, slow\n−1200;None\n",
        "arm\tvalue\nNone\t0.5\nlow, slow\t1.25\nNone\t-1,200.0\n",
        'Trial 7\n\n Value , ARM\n\n 0.5 , None \n,\n1.25, "low, slow"\n-1200,None\n\n',
        'value,arm\n0.5,None,\n1.25,"low, slow",\n-1200,None,\n',
        ',value,arm\n1,0.5,None\n2,1.25,"low, slow"\n3,-1200,None\n',
    ],
)
@pytest.mark.parametrize("columns", [["value", "arm"], None])
def test_files_as_people_save_them_give_the_clean_result(saved, text, columns):
    assert read_table(saved(text), columns).rename(columns=str.lower).to_dict("list") == CLEAN


@pytest.mark.parametrize("columns", [["value"], None])
def test_one_column_is_not_split(saved, columns):
    assert read_table(saved("value\n0,5\n1,25\n"), columns).value.tolist() == [0.5, 1.25]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("value,arm\n1.5,a\n2.O,a\n3,a\n", "line 3 has '2.O'"),
        ("value;arm\n1.234;a\n2.500;a\n", "ambiguous"),
        ('value,arm\n"1,234",a\n15,a\n', "ambiguous"),
        ("value,arm\n1,5,a\n2,a\n", "Line 2 .* 3 cells"),
        ('value,arm\n1,"a\n2,b\n3,c\n', "quote"),
        ("value,arm\n5.5-,a\n6.25-,a\n", "'5.5-'"),
        ("value,arm\n5%,a\n6%,a\n", "'5%'"),
        ("value,arm\n5 mg,a\n6 mg,a\n7.5 mg,a\n", "'5 mg'"),
        ("value,arm\n01/02/2024,a\n03/02/2024,a\n", "2024-01-31"),
        ("value,value,arm\n1,2,a\n", "2 columns named 'value'"),
        ("valeu,arm\n1,a\n", "Did you mean 'valeu'"),
        ("value,arm\n", "no rows"),
        ("", "no rows"),
        ("value,arm\n1,é\n".encode("cp1252"), "--encoding"),
    ],
)
def test_faults_are_named(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(text), ["value", "arm"])


def test_labels_blanks_and_other_columns(saved):
    path = saved("id,note,n\n06001, 1.50,NA\n06003,,4\n")
    table = read_table(path, ["id"], optional=["n", "absent"], labels=["id"], keep_others=True)
    assert table.fillna({"n": -1}).to_dict("list") == {"id": ["06001", "06003"], "note": ["1.50", ""], "n": [-1, 4]}
    assert list(read_table(saved("a,b\n"), ["b"], allow_empty=True)) == ["b"]


def test_labels_that_read_alike_are_merged_with_a_warning(saved):
    with pytest.warns(MeanprocessWarning, match="'Low.', read as 'low'"):
        assert read_table(saved("arm\nlow\nLow.\nlow\n"), ["arm"]).arm.tolist() == ["low"] * 3


def test_dates_are_read_as_dates(saved):
    days = read_table(saved("day\n2024-01-31\n2024-02-01T12:00:00\n"), ["day"]).day
    assert days.diff().iloc[1] == pd.Timedelta(hours=36)


def test_compression_and_encoding(saved):
    path = saved(gzip.compress("arm\né\n".encode("utf-16")), "table.csv.gz")
    assert read_table(path, None, encoding="utf-16").arm.tolist() == ["é"]


def test_sheets_are_found_by_their_columns_or_picked_by_name(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="About", index=False)
        pd.DataFrame(CLEAN).to_excel(book, sheet_name="One", index=False, startrow=2, startcol=1)
        pd.DataFrame({"value": [1.234]}).to_excel(book, sheet_name="Two", index=False)
    assert read_table(path, ["value", "arm"]).to_dict("list") == CLEAN
    assert read_table(f"{path}:two", ["value"]).value.tolist() == [1.234]
    with pytest.raises(InputError, match="'One', 'Two'"):
        read_table(path, ["value"])


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.csv.gz"])
def test_a_broken_file_is_named(saved, name):
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        read_table(saved("a,b\n1,2\n", name), None)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".xlsx"])
def test_what_is_written_reads_back(tmp_path, suffix):
    table = pd.DataFrame({"=name": ["=1+1", "@a", "-5 or less", "a\nb"], "value": [0.1, -2.0, 1e-12, 3.0]})
    write_table(table, tmp_path / f"out{suffix}")
    assert read_table(tmp_path / f"out{suffix}", list(table)).to_dict("list") == table.to_dict("list")


def test_text_is_never_a_formula(tmp_path, capsys):
    table = pd.DataFrame({"arm [mg]": ["=1+1"], "p": [float("nan")]})
    for suffix in ("csv", "xlsx", "json"):
        write_table(table, tmp_path / f"out.{suffix}")
    print_table(table)
    assert (tmp_path / "out.csv").read_text().splitlines()[1] == "'=1+1,"
    assert openpyxl.load_workbook(tmp_path / "out.xlsx").active["A2"].data_type == "s"
    assert json.loads((tmp_path / "out.json").read_text()) == [{"arm [mg]": "=1+1", "p": None}]
    assert capsys.readouterr().out == "arm [mg]  p\n=1+1\n"


ROWS = "arm,value\n" + "".join(f"{'ab'[number % 2]},{number}\n" for number in range(1, 7))


@pytest.mark.parametrize("footer", ["Total,21", "Average:,3.5"])
def test_a_row_that_sums_up_is_left_out(saved, footer):
    with pytest.warns(MeanprocessWarning, match="Line 8 .* left out"):
        table = read_table(saved(ROWS + footer), ["arm", "value"])
    pd.testing.assert_frame_equal(table, read_table(saved(ROWS), ["arm", "value"]), check_dtype=False)


def test_sums_with_no_caption_are_refused_and_a_mere_label_is_kept(saved):
    with pytest.raises(InputError, match=r"Line 8 .* sums"):
        read_table(saved(ROWS + ",21"), ["value"])
    assert len(read_table(saved(ROWS + "average,5"), ["arm", "value"])) == 7


def test_accents_read_alike_however_they_are_composed(saved):
    assert read_table(saved("town\nE\u0301vora\n"), ["town"], labels=["town"])["town"].tolist() == ["\u00c9vora"]


def test_codes_that_pandas_wrote_as_decimals_are_the_same_codes(saved):
    codes = read_table(saved("code,n\n8.0,1\n,1\n10.0,1\n"), ["code", "n"], labels=["code"])["code"]
    assert codes.dropna().tolist() == ["8", "10"]


def test_a_formula_that_failed_in_excel_is_missing(tmp_path):
    book = openpyxl.Workbook()
    for row in (["arm", "value"], ["a", "#DIV/0!"], ["b", 2.5]):
        book.active.append(row)
    book.save(tmp_path / "book.xlsx")
    assert read_table(tmp_path / "book.xlsx", ["arm", "value"])["value"].isna().tolist() == [True, False]


@pytest.mark.parametrize(
    "name", ["a.dta", "a.dta.gz", "a.sav", "a.feather", "a.csv.zip", "a.zip", "a.csv.bz2", "a.csv.xz", "a.json"]
)
def test_other_formats_give_the_clean_result_with_value_labels_as_labels(tmp_path, name):
    table, path = pd.DataFrame(CLEAN).astype({"arm": "category"}), tmp_path / name
    if ".dta" in name:
        table.to_stata(path, write_index=False)
    elif name == "a.sav":
        labels = {"arm": {1: "None", 2: "low, slow"}}
        pytest.importorskip("pyreadstat").write_sav(table.assign(arm=[1, 2, 1]), path, variable_value_labels=labels)
    elif name == "a.feather":
        table.to_feather(path)
    elif name == "a.json":
        table.to_json(path, orient="records")
    else:
        table.to_csv(path, index=False)
    assert read_table(path).to_dict("list") == CLEAN
    assert read_table(path).arm.dtype == "category"
    assert Source.of(path).is_table


def test_a_sas_transport_file(tmp_path):
    table = pd.DataFrame(CLEAN).assign(treated=[0.0, 1.0, 0.0])
    pytest.importorskip("pyreadstat").write_xport(table, tmp_path / "a.xpt", file_format_version=5)
    assert read_table(tmp_path / "a.xpt", list(table)).to_dict("list") == table.to_dict("list")


def test_a_labelled_code_among_amounts_is_named(tmp_path):
    pd.DataFrame({"age": [31, 45, 99, 52]}).to_stata(tmp_path / "a.dta", value_labels={"age": {99: "refused"}})
    with pytest.raises(InputError, match="row 3 has 'refused'"):
        read_table(tmp_path / "a.dta", ["age"])


@pytest.mark.parametrize(
    "style",
    [
        *("%d %b %Y", "%d-%b-%y", "%d%b%Y", "%d. %B %Y", "%Y-%b-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"),
        *('"%B %d, %Y"', '"%a, %d %b %Y %H:%M:%S +0000"', "%d-%b-%y %H:%M", "%d%b%y:%H:%M:%S", "%m/%d/%Y %I:%M %p"),
    ],
)
def test_dates_however_they_are_written(saved, style):
    days = pd.to_datetime(["2024-01-05", "1999-12-31", "2012-05-11"])
    assert read_table(saved("\n".join(["day", *days.strftime(style)]))).day.tolist() == days.tolist()


def test_two_digit_years_that_land_in_the_future_are_named(saved):
    with pytest.warns(MeanprocessWarning, match="'05-Jan-68', read as years still to come"):
        read_table(saved("born\n05-Jan-68\n05-Jan-70\n"))


def test_words_that_only_start_like_months_stay_labels(saved):
    assert read_table(saved("site\n12 Market 10\n3 Marina 22\n")).site.dtype == "category"


@pytest.mark.parametrize("suffix", [".csv", ".json", ".parquet", ".xlsx"])
def test_a_named_index_and_long_arrays_are_written_whole(tmp_path, suffix):
    draws = np.arange(2400.0).reshape(2, -1)
    table = pd.DataFrame({"n": [1, 2], "n_std": [3, 4], "n_draws": list(draws)}, pd.Index(["a", "b"], name="site"))
    write_table(table, tmp_path / f"out{suffix}")
    stored = gathered(read_table(tmp_path / f"out{suffix}"))
    assert stored.site.tolist() == ["a", "b"]
    np.testing.assert_array_equal(stored.n_draws.tolist(), draws)
