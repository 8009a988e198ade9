import inspect
import shlex
import subprocess
import sys

import pytest
from support import run_python

import nextbatch
from nextbatch.cli.command_parser import build_parser
from nextbatch.cli.load_flags import LOAD_OPTIONS, flags_of, load_keywords
from nextbatch.core.errors import Fix

COMMANDS = {"inspect": [], "check": ["--input", "3"], "convert": ["out.npy"]}


def keywords_of(flags, command="inspect"):
    given = load_keywords(
        build_parser().parse_args([command, "a.csv", *COMMANDS[command], *shlex.split(flags)])
    )
    assert given.pop("source") == "a.csv"
    return given


def test_every_keyword_of_load_is_a_flag_unless_it_takes_a_function():
    assert {"source", "read", *LOAD_OPTIONS} == set(inspect.signature(nextbatch.load).parameters)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_takes_and_explains_them(cli, command):
    text = cli(command, "--help").out
    assert [option.flag for option in LOAD_OPTIONS.values() if option.flag not in text] == []
    assert max(map(len, text.splitlines())) <= 80
    assert keywords_of("--label y --scale 255", command) == {"label": "y", "scale": 255}
    assert keywords_of("", command) == {}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--label -1", {"label": -1}),
        ("--drop a,b --drop -2,007", {"drop": ["a", "b", -2, "007"]}),
        ("""--drop "['a, b', '3']" """, {"drop": ["a, b", "3"]}),
        ("--drop '(kg) weight'", {"drop": ["(kg) weight"]}),
        ("""--features "{'a': ['p'], 'b': 'q'}" """, {"features": {"a": ["p"], "b": ["q"]}}),
        ("--header none --sep tab --skiprows 2", {"header": None, "sep": "\t", "skiprows": 2}),
        ("--skiprows 0,2 --header 1", {"skiprows": [0, 2], "header": 1}),
        ("--na-values -200,? --no-dayfirst", {"na_values": [-200, "?"], "dayfirst": False}),
        ("--one-hot --classes sorted", {"one_hot": True, "classes": "sorted"}),
        ("--hash a=b=10 --hash 2=5", {"hash": {"a=b": 10, 2: 5}}),
        ("--shape -1,28 --missing 0.5", {"shape": (-1, 28), "missing": 0.5}),
    ],
)
def test_flags_become_keywords(flags, expected):
    assert keywords_of(flags) == expected


@pytest.mark.parametrize(
    "keywords",
    [
        {"drop": ["a", "b"], "header": None},
        {"drop": ["a, b", "3", "it's", "$HOME`", "scale=2", "\x1b[2J", "]"]},
        {"label": "2019", "na_values": ["-inf", "?"]},
        {"sep": "\t", "decimal": ",", "thousands": " ", "dayfirst": False},
        {"sep": ";", "scale": 0.5, "one_hot": True, "shape": (28, 28, 1)},
        {"hash": {"user": 100_000}, "features": {"ids": ["a"], "rest": ["b", "c"]}},
    ],
)
def test_the_flags_of_a_fix_mean_what_its_keywords_do(keywords):
    (flags,) = flags_of(Fix(keywords))
    assert flags.isprintable()
    assert keywords_of(flags) == keywords


def test_a_keyword_without_a_value():
    assert flags_of(Fix("classes= would not help; ", {"label": ...})) == ["--label COLS"]
    assert flags_of(Fix({"features": {"ids": [...]}})) == ["--features COLS"]
    assert flags_of(Fix({"drop": ["Ellipsis", "..."]})) == ["--drop Ellipsis,..."]


def test_options_that_go_together_are_shown_together():
    fix = Fix({"sep": ";", "header": None}, ", or ", {"drop": ["a"]})
    assert flags_of(fix) == ["--sep ';' --header None", "--drop a"]


LIKE_A_FIX = "Fix: skiprows=7"


@pytest.mark.parametrize(
    ("name", "text", "flags"),
    [
        ("data.csv", "a,b\n" + "1,2\n" * 50 + f"3,{LIKE_A_FIX}\n", []),
        ("data.csv", f"a,{LIKE_A_FIX}\n" + "1,2\n" * 50 + "3,oops\n", []),
        ("data.csv", f"a,{LIKE_A_FIX}\n1,2\n3,4\n", ["--label", "absent"]),
        (f"{LIKE_A_FIX} .csv", "a,b\n" + "1,2\n" * 50 + "3,oops\n", []),
    ],
    ids=["cell", "column with a bad cell", "column in a list", "file"],
)
def test_the_data_cannot_add_a_flag_to_an_error(cli, write, name, text, flags):
    write(text, name)
    done = cli("inspect", name, *flags)
    assert done.status == 2
    assert LIKE_A_FIX in done.err
    assert "--skiprows" not in done.err


@pytest.mark.filterwarnings("always::nextbatch.NextbatchWarning")
@pytest.mark.parametrize(
    "command", [["inspect"], ["check", "--input", 2], ["convert", "out.npy", "--dtype", "float32"]]
)
def test_a_column_name_cannot_add_a_flag_to_a_finding_or_a_warning(cli, write, command):
    write(f"a,{LIKE_A_FIX}\n" + "".join(f"{row % 3},{123456789 + row % 5}\n" for row in range(20)))
    done = cli(command[0], "data.csv", *command[1:])
    assert LIKE_A_FIX in done.out + done.err
    assert "As flags: --scale standard" in done.out + done.err
    assert "--skiprows" not in done.out + done.err


def test_an_error_gives_its_fix_as_a_flag_that_works(cli, write):
    write("a,b\n" + "1.5,2\n" * 50 + "n.d.,3\n")
    done = cli("inspect", "data.csv")
    assert done.status == 2
    assert "line 52" in done.err
    flags = done.err.partition("As ")[2].partition(": ")[2].strip().split(", ")
    assert [cli("inspect", "data.csv", *shlex.split(flag)).status for flag in flags] == [0] * len(flags)


def test_a_number_is_never_taken_for_the_wrong_column(cli, inspected, write):
    write("name,2019,1\na,5,6\nb,7,8\n")
    for number in (1, 2019):
        done = cli("inspect", "data.csv", "--header", 0, "--label", number)
        assert done.status == 2
        assert f"""--label "'{number}'\"""" in done.err
    assert inspected("data.csv", "--header", 0, "--label", "'1'")["batch"]["y"]["first_rows"] == [[6], [8]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("inspect absent.csv", "no such file"),
        ("inspect 'gone\x1b[2J.csv'", r"gone\x1b[2J.csv"),
        ("inspect data.csv '--\x1b[2J'", "unrecognized arguments"),
        ("inspect data.csv --label c", "not a column"),
        ("inspect data.csv --drop '[[1]]'", "expected a list"),
        ("inspect data.csv --scale big", "--scale standard"),
        ("inspect data.csv --scale 1 --scale 2", "given twice"),
        ("inspect data.csv --shape wide", "expected sizes"),
        ("inspect data.csv --hash a", "COLUMN=BUCKETS"),
        ("inspect data.csv --hash a=many", "buckets"),
        ("inspect data.csv --threads 0", "at least 1"),
        ("inspect data.csv --memory lots", "not an amount"),
        ("inspect data.csv --header top", "header="),
        ("inspect data.csv --skiprows some", "skiprows"),
        ("inspect data.csv --encoding runes", "runes"),
        ("inspect data.csv --like data.csv", "recipe"),
        ("inspect data.csv --html absent/page.html", "folder does not exist"),
        ("convert data.csv out.npy --dtype wide", "wide"),
        ("cache purge", "invalid choice"),
    ],
)
def test_a_mistake_gets_a_message_and_status_2(cli, write, words, message):
    write("a,b\n1,2\n3,4\n")
    done = cli(*shlex.split(words))
    assert (done.status, done.out) == (2, "")
    assert done.err.startswith("Error: ")
    assert message in done.err
    assert "\x1b" not in done.err


def test_help_imports_nothing_heavy():
    code = """
        import contextlib, sys
        from nextbatch.cli import main
        with contextlib.suppress(SystemExit):
            main(sys.argv[1:])
        print(sorted({"numpy", "numba", "rich", "jinja2"} & set(sys.modules)))
    """
    assert run_python(code, "inspect", "--help").stdout.endswith("[]\n")
    assert "'numpy'" in run_python(code, "cache").stdout


def test_a_closed_pipe_is_no_error(write):
    path = write("a,b\n1,2\n3,4\n")
    command = [sys.executable, "-m", "nextbatch", "inspect", path, "--json", "--no-progress"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert b"Error" not in process.stderr.read()
    assert process.returncode == 141
