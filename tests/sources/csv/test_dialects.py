"""A messy file gives the batches of its clean twin, or a message that names the cause."""

import zlib

import numpy as np
import pytest
from support import same, whole

import nextbatch
from nextbatch import DataError
from nextbatch.sources.csv import read_job, scan

NAN = np.nan
NUMBERS = [[1.5, 2, -3], [4, 5.25, 6], [70, 80, 9]]
NAMED = {
    "clean": "a,b,c\n1.5,2,-3\n4,5.25,6\n70,80,9\n",
    "no last line end": "a,b,c\n1.5,2,-3\n4,5.25,6\n70,80,9",
    "CRLF": "a,b,c\r\n1.5,2,-3\r\n4,5.25,6\r\n70,80,9\r\n\x1a",
    "CR": "a,b,c\r1.5,2,-3\r4,5.25,6\r70,80,9\r",
    "BOM": "\ufeffa,b,c\n1.5,2,-3\n4,5.25,6\n70,80,9\n",
    "semicolons": "a;b;c\n1.5;2;-3\n4;5.25;6\n70;80;9\n",
    "decimal commas": "a;b;c\n1,5;2;-3\n4;5,25;6\n70;80;9\n",
    "quoted decimal commas": 'a,b,c\n"1,5",2,-3\n4,"5,25",6\n70,80,9\n',
    "true minus": "a,b,c\n1.5,2,\u22123\n4,5.25,6\n70,80,9\n",
    "double colons": "a::b::c\n1.5::2::-3\n4::5.25::6\n70::80::9\n",
    "Fortran": "a b c\n1.5D+00 20.0d-1 -3\n4 5.25 6\n70 80 9\n",
    "no-break spaces": "a,b,c\n1.5\u00a0,2,-3\n4,5.25,6\n70,80,9\n",
    "settings as wide": "Model,X1,\nRate,0.5,Hz\n\na,b,c\n1.5,2,-3\n4,5.25,6\n70,80,9\n",
    "bare row names": "a\tb\tc\nG1\t1.5\t2\t-3\nG2\t4\t5.25\t6\nG3\t70\t80\t9\n",
    "title above savetxt": "Roof\n# a,b,c\n1.5,2,-3\n4,5.25,6\n70,80,9\n",
    "tabs": "a\tb\tc\n1.5\t2\t-3\n4\t5.25\t6\n70\t80\t9\n",
    "pipes": "a | b | c\n1.5 | 2 | -3\n4 | 5.25 | 6\n70 | 80 | 9\n",
    "aligned": "    a     b   c\n  1.5     2  -3 \n    4  5.25\t6\n   70    80   9\n",
    "spaces round cells": "a, b, c\n 1.5, 2 , -3\n4, 5.25, 6\n70, 80, 9 \n",
    "double quotes": '"a","b","c"\n"1.5","2","-3"\n"4", "5.25","6"\n"70","80"," 9 "\n',
    "single quotes": "'a','b','c'\n'1.5','2','-3'\n'4','5.25','6'\n'70','80','9'\n",
    "title": "Readings from the roof\n\na,b,c\n1.5,2,-3\n4,5.25,6\n70,80,9\n",
    "padded title": "Readings,,\nNorth side,,\n,,\na,b,c\n1.5,2,-3\n4,5.25,6\n70,80,9\n",
    "title with separators": "Roof, north, 2nd\n\na,b,c\n1.5,2,-3\n4,5.25,6\n70,80,9\n",
    "settings above": "Device,17\nRate,0.5\na,b,c\n1.5,2,-3\n4,5.25,6\n70,80,9\n",
    "comments": "# it's, \"a, comment\n# 1,2,3\na,b,c\n1.5,2,-3\n4,5.25,6\n70,80,9\n",
    "hint for Excel": "sep=;\na;b;c\n1.5;2;-3\n4;5.25;6\n70;80;9\n",
    "counts above the header": "3,3,\na,b,c\n1.5,2,-3\n4,5.25,6\n70,80,9\n",
    "savetxt": "# a,b,c\n1.5e+00,2e0,-3\n4,5.25,6\n70,80,9\n",
    "savetxt with spaces": "# made today\n# a b c\n1.5 2 -3\n4 5.25 6\n70 80 9\n",
    "row counter": "#,a,b,c\n0,1.5,2,-3\n1,4,5.25,6\n2,70,80,9\n",
    "pandas index": ",a,b,c\n0,1.5,2,-3\n1,4,5.25,6\n2,70,80,9\n",
    "saved index": "Unnamed: 0,a,b,c\n0,1.5,2,-3\n1,4,5.25,6\n2,70,80,9\n",
    "R row names": '"a" "b" "c"\n"1" 1.5 2 -3\n"2" 4 5.25 6\n"3" 70 80 9\n',
    "blank rows": '\n\na,b,c\n\n1.5,2,-3\n,,\n  \n4,5.25,6\n"","",""\n70,80,9\n,,\n\n',
    "trailing separators": "a,b,c,,\n1.5,2,-3,,\n4,5.25,6,,\n70,80,9,,\n",
    "some trailing separators": "a,b,c\n1.5,2,-3,\n4,5.25,6\n70,80,9,\n",
    "header again, spelt otherwise": 'a,b,c\n1.5,2,-3\n"a","b","c"\n4,5.25,6\n a , b, "c" ,\n70,80,9\n',
    "quoted header again": '"","a","b","c"\n0,1.5,2,-3\n,a,b,c\n1,4,5.25,6\n2,70,80,9\n',
    "aligned header again": "a b c\n1.5 2 -3\n  a    b  c\n4 5.25 6\n70 80 9\n",
    "final semicolons": "a,b,c;\r\n1.5,2,-3;\r\n4,5.25,6;\r\n70,80,9;",
    "final semicolons under a plain header": "a,b,c\n1.5,2,-3;\n4,5.25,6; \n70,80,9;\n\n",
    "final semicolons after spaces": "a b c;\n1.5 2 -3;\n4 5.25 6;\n70 80 9;\n",
    "hint at a rare mark": '"sep=~"\r\na~b~c\r\n1.5~2~-3\r\n4~5.25~6\r\n70~80~9\r\n',
    "centred title": ",Readings,\na,b,c\n1.5,2,-3\n4,5.25,6\n70,80,9\n",
    "counter with no name": "a,b,c\n1,1.5,2,-3\n2,4,5.25,6\n3,70,80,9\n",
    "aligned counter with no name": "     a     b   c\n0  1.5  2  -3\n1  4  5.25  6\n2  70  80  9\n",
    "concatenated": "\ufeffa,b,c\n1.5,2,-3\na,b,c\n4,5.25,6\n\ufeffa,b,c\n70,80,9\n",
}
NUMBERED = {
    "final semicolons": "1.5,2,-3;\n4,5.25,6;\n70,80,9;\n",
    "no header": "1.5,2,-3\n4,5.25,6\n70,80,9\n",
    "decimal commas": "1,5;2;-3\n4;5,25;6\n70;80;9\n",
    "pandas header": ",0,1,2\n0,1.5,2,-3\n1,4,5.25,6\n2,70,80,9\n",
    "title": "Roof readings\n1.5, 2, -3\n4, 5.25, 6\n70, 80, 9\n",
    "tight comment": "#Made in lab A, 2020\n1.5,2,-3\n4,5.25,6\n70,80,9\n",
    "title above spaces": "My own test data\n1.5 2 -3\n4 5.25 6\n70 80 9\n",
    "comment of two words": "# my data\n1.5 2 -3\n4 5.25 6\n70 80 9\n",
    "title set apart": "Roof, 2020\n\n1.5,2,-3\n4,5.25,6\n70,80,9\n",
    "comment": "# roof\n1.5,2,-3\n4,5.25,6\n70,80,9\n",
    "counts with names": "3,2,low,high\n1.5,2,-3\n4,5.25,6\n70,80,9\n",
    "counts": "3 3\n1.5 2 -3\n4 5.25 6\n70 80 9\n",
    "trailing separators": "1.5,2,-3,\n4,5.25,6,\n70,80,9,\n",
}


@pytest.mark.parametrize(
    ("text", "names"),
    [pytest.param(text, "abc", id=name) for name, text in NAMED.items()]
    + [pytest.param(text, "012", id=f"{name}, unnamed") for name, text in NUMBERED.items()],
)
def test_a_messy_file_equals_its_clean_twin(write, text, names):
    data = nextbatch.load(write(text))
    assert data.features == list(names)
    same(whole(data)[0], NUMBERS, "float32")


@pytest.mark.parametrize(
    ("text", "features", "x"),
    [
        ("0,1,2\n3,4,5\n6,7,8\n", "012", [[0, 1, 2], [3, 4, 5], [6, 7, 8]]),
        ("0,1\n1,0\n", "01", [[0, 1], [1, 0]]),
        ("0,1,2\n0.5,1.5,2.0\n", "012", [[0.5, 1.5, 2]]),
        ("y,0,1\n1,5,7\n0,2,2\n", "y01", [[1, 5, 7], [0, 2, 2]]),
        (
            "town,2019,2020\nOslo,1.5,2.5\nBern,3.5,4.5\n",
            ["town", "2019", "2020"],
            [[1, 1.5, 2.5], [0, 3.5, 4.5]],
        ),
        ("red,1\nblue,2\n", "01", [[1, 1], [0, 2]]),
        ("red,big\nred,big\nblue,big\nred,small\n", "01", [[1, 0], [1, 0], [0, 0], [1, 1]]),
        ("colour,size\nred,big\nblue,small\n", ["colour", "size"], [[1, 0], [0, 1]]),
        ("town\nNew York\nSan Juan\nOslo\n", ["town"], [[0], [2], [1]]),
        ("#ff0000,1\n#00ff00,2\n", "01", [[1, 1], [0, 2]]),
        ("?,1\n2,3\n", "01", [[NAN, 1], [2, 3]]),
        ("5,,\n1,2,3\n4,5,6\n", "012", [[5, NAN, NAN], [1, 2, 3], [4, 5, 6]]),
        ('token,tag\na,DT\n",",","\n', ["token", "tag"], [[1, 1], [0, 0]]),
        ("Chad,NA\nFiji,1.5\nMali,2\n", "01", [[0, NAN], [1, 1.5], [2, 2]]),
        ("more,a,b\n2,a,b\nmore,a,b\n4,a,b\n", "012", [[2, 0, 0], [0, 0, 0], [2, 0, 0], [1, 0, 0]]),
        ("0,1,M\n0.5,0.25,F\n0.5,0.75,M\n", "012", [[0, 1, 1], [0.5, 0.25, 0], [0.5, 0.75, 1]]),
        ("cat\ndog\ncat\n", "0", [[0], [1], [0]]),
        ("x\n1\n2\nx\n3\n", "x", [[1], [2], [3]]),
        ("0,1,2\n0.5,1.5,2.5\n0,1,2\n3.5,1.5,2.5\n", "012", [[0.5, 1.5, 2.5], [3.5, 1.5, 2.5]]),
        (",1,2\n0,1.5,2.5\n1,3.5,4.5\n", "12", [[1.5, 2.5], [3.5, 4.5]]),
        ("t,1990,1995\nA,5,20\nB,6,21\n", ["t", "1990", "1995"], [[0, 5, 20], [1, 6, 21]]),
        ("t,1/22/20\nA,5\nB,6\n", ["t", "1/22/20"], [[0, 5], [1, 6]]),
        ("% fat,price\n3,100\n4,200\n", ["% fat", "price"], [[3, 100], [4, 200]]),
        ("Sales,\nshop,town\nb,x\na,y\n", ["shop", "town"], [[1, 0], [0, 1]]),
        ("A;1;20,5\nB;2;21,5\n", "012", [[0, 1, 20.5], [1, 2, 21.5]]),
        ("shop;mass, kg\nA;61,5\nB;74,5\n", ["shop", "mass, kg"], [[0, 61.5], [1, 74.5]]),
        ("an item,a type\nItem 1,Type 2\nItem 2,Type 3\n", ["an item", "a type"], [[0, 0], [1, 1]]),
        ("town name\nNew York\nSan Juan\n", ["town name"], [[0], [1]]),
        ("t\n2020-01-01 00:00:00.5\n2020-01-01 00:00:01\n", "t", [[1577836800.5], [1577836801]]),
        ("good film,pos\nbad one,neg\nfine,pos\n", "01", [[2, 1], [0, 0], [1, 1]]),
        (",text,tag\n0,good,pos\n1,bad,neg\n", ["text", "tag"], [[1, 1], [0, 0]]),
        ("#,a,b\n0,1,2\n1,5,3\n2,7,7\n", "ab", [[1, 2], [5, 3], [7, 7]]),
        ("# a,b,c\n0,1,2\n0.5,1.5,2.5\n", "abc", [[0, 1, 2], [0.5, 1.5, 2.5]]),
        ("0,a,1\n1,b,0\n2,c,1\n", "012", [[0, 0, 1], [1, 1, 0], [2, 2, 1]]),
        ("cat,5.5,1\n", "012", [[0, 5.5, 1]]),
        ('n town\n3 "Bern, CH"\n4 "Oslo, NO"\n', ["n", "town"], [[3, 0], [4, 1]]),
        ("0,1,2,3\n" + "1,0,1,0\n0,0,1,1\n" * 2, "0123", [[1, 0, 1, 0], [0, 0, 1, 1]] * 2),
        ("0,1,2,3,4,5,6,0\n1,2,3,4,5,6,7,1\n", "01234567", [[*range(7), 0], [*range(1, 8), 1]]),
        ("0\n1\n1\n0\n", "0", [[0], [1], [1], [0]]),
        ("0,1\n2,3\n4,5\n", "01", [[0, 1], [2, 3], [4, 5]]),
        (
            ",,Pets,,\nkind,town,owner,note,\ncat,X,A,n,\ndog,Y,B,m,\n",
            ["kind", "town", "owner", "note"],
            [[0] * 3 + [1], [1] * 3 + [0]],
        ),
        (
            "sep=,\na;b,c\n1;2;3,x\n4;5;6,y\n",
            ["a;b[0]", "a;b[1]", "a;b[2]", "c"],
            [[1, 2, 3, 0], [4, 5, 6, 1]],
        ),
        ('x,"a|2|3|4|b"\ny,"a|5|6|7|b"\nx,"a|5|6|7|b"\n', "01", [[0, 0], [1, 1], [0, 1]]),
        ('n,t\n1,a\n2,"b\n' + "1;2;3\n" * 9 + '"\n', "nt", [[1, 0], [2, 1]]),
        ("#,a,b\nx,cat,X\ny,dog,Y\n", "ab", [[0, 0], [1, 1]]),
        ("7\n8\n", "0", [[7], [8]]),
        ('a\n1\n""\n2\n', "a", [[1], [NAN], [2]]),
        ("a,a,\n1,2,3\n", ["a", "a.1", "Unnamed: 2"], [[1, 2, 3]]),
        ("id,tags\n1,a|b\n2,c|d\n", ["id", "tags"], [[1, 0], [2, 1]]),
    ],
)
def test_the_first_line_is_a_header_only_if_it_is_no_row(write, text, features, x):
    data = nextbatch.load(write(text))
    assert data.features == list(features)
    assert np.array_equal(whole(data)[0], x, equal_nan=True)


ROWS = "1,2,3\n" * 40


@pytest.mark.parametrize(
    ("text", "words", "fix"),
    [
        (f"a,b,c\n{ROWS}4,5\n{ROWS}", ["data.csv, line 42", "2 cells", "'c'", "4,5"], None),
        (f"a,b,c\r\n{ROWS}4,5,6,7\n".replace("3\n", "3\r\n"), ["line 42", "4 cells", "'7'"], None),
        (f"a,b,c\n{ROWS}4,5", ["line 42", "2 cells"], None),
        (f"4,5\n{ROWS}", ["line 1", "2 cells"], {"skiprows": 1}),
        (f"4,5,6,7\n{ROWS}", ["line 1", "4 cells"], {"skiprows": 1}),
        (f"4,5\n4,5\n{ROWS}", ["line 3", "3 cells"], {"skiprows": 2}),
        (f"4\n{ROWS}", ["line 1", "40 rows"], {"skiprows": 1}),
        (f"a,b\n{ROWS}", ["line 2", "3 cells"], {"skiprows": 1}),
        (f"a,b,c,d\n{ROWS}", ["line 2", "'d'"], {"skiprows": 1}),
        ("a b c\n1 2 3\n4 5 \n", ["line 3", "2 cells"], None),
        (f"a,b,c\n{ROWS}1,oops,3\n", ["line 42", "'b'", "'oops'"], {"na_values": ["oops"]}),
        (f"a,b,c\n{ROWS * 99}1,2,1.2.3\n", ["line 3962", "'c'", "'1.2.3'"], {"text": ["c"]}),
        ("a,b\n" + '"x\ny",2\n' * 30 + "x,oops\n", ["line 62", "'oops'"], {"drop": ["b"]}),
        ("0,1,2\n0,1,2\n3,4,5\n", ["line 1", "header="], {"header": 0}),
        ("Sales report\nprice\n1.5\n2.5\n", ["line 2", "skiprows=1"], {"skiprows": 1}),
        (f"1,oops,3\n{ROWS}", ["line 1", "'oops'", "header="], {"header": 0}),
        (f"a,b,c\nm,s,kg\n{ROWS}", ["line 2", "skiprows=[1]"], {"skiprows": [1]}),
        ("0,1,2,3\n5,3,9,1\n2,2,8,0\n", ["line 1", "header="], {"header": 0}),
        ("5,-\n1,20\n2,21\n", ["line 1", "'-'", "header="], {"na_values": "-"}),
        ("0,1\n0.1,0.9\n0.2,0.8\n", ["line 1", "header="], {"header": None}),
        (f"a,b,c\n{ROWS}a,B,C\n1,2,3\n", ["line 42", "header comes again"], None),
        ("a,b,c\n" + "1,2,\n" * 9 + "1,,2,\n1,2,\n", ["line 11", "shifted"], None),
        ("a,b,c\n" + "1,2,3\n1,2,\n" * 9 + "1,,2,\n1,2,\n", ["line 20", "shifted"], None),
        ("a,b,\n" + "1,2,\n" * 2000 + "1,,2,\n1,2,\n", ["line 2002", "shifted"], None),
        ("a,b,\n" + "1,2,\n" * 9 + "1,,2\n1,2,\n", ["line 11", "'b'", "shifted"], None),
        ("a,b,\n" + "1,2,\n" * 2000 + "1,,2\n1,2,\n", ["line 2002", "shifted"], None),
        ("1,2,\n" * 9 + "1,,2,\n1,2,\n", ["line 10", "shifted"], None),
        (f"a,b,c\n{ROWS}1,,2,\n{ROWS}", ["line 42", "shifted"], None),
        ("# a,b\n1,2\n3,4\n# end\n", ["line 4", "comment"], None),
        ("a,b\n1,0.5;\n2,0.9\n3,0.7;\n", ["line 2", "';'"], {"text": "b"}),
        (
            "a,b,c;\n" + "1,2,3;\n" * 40 + "1,oops,3;\n1,2,3;\n",
            ["data.csv, line 42", "'oops'"],
            {"drop": "b"},
        ),
        ("tea,jam\ntea\nrye bread\nrye bread,jam,tea\njam\n" * 9, ["line 2", "1 cell"], {"sep": "\t"}),
        ("tea\ntea, jam\ntea, eggs, jam\njam\nrye, tea, jam, ham\n" * 9, ["line 2", "1 to 4"], {"sep": "\t"}),
        ("tea\ntea;jam\ntea;eggs;jam\njam\n" * 9, ["line 2", "semicolons"], {"sep": "\t"}),
        ("0,1,2\n5,3,9\n2,4,6\n7,7,1\n", ["line 1", "header="], {"header": 0}),
        ("0,1,2\n1,2,3\n4,5,6\n7,8,9\n", ["line 1", "header="], {"header": 0}),
        ("0,1,2,0\n5,3,9,1\n2,8,6,0\n7,7,1,1\n", ["line 1", "header="], {"header": 0}),
        ("0,1\n5,3\n2,8\n7,7\n", ["line 1", "header="], {"header": 0}),
        ("0,1,kind\n" + "5,3,cat\n2,8,dog\n" * 4, ["line 1", "header="], {"header": 0}),
        ("a,b,c\n" + "1,2,\n1,2,\n1,5,2,\n" * 9, ["line 4", "shifted"], None),
        ("id,a\n0,5,3\n1,2,8\n2,7,7\n", ["line 2", "3 cells"], {"skiprows": 1}),
        (",Pets\nkind,town\n" + "cat,X\ndog,Y\n" * 4, ["line 2", "headers"], {"skiprows": 1}),
        ("price\n0,5\n1,5\n2,25\n", ["line 2", "decimal"], {"sep": ";", "decimal": ","}),
        ("0\n5\n2\n7\n", ["line 1", "header="], {"header": 0}),
        ("time  x_pos  y_pos\n1 2 3 4\n5 6 7 9\n", ["line 1", "a title"], {"skiprows": 1}),
        ("a,b,c\n\n7,2,3,4\n5,6,7,9\n", ["line 3", "4 cells"], {"skiprows": 1}),
        ("Size Cut\n1 0.5 3\n2 0.7 1\n3 0.2 8\n", ["line 1", "header=0"], {"header": 0}),
        ("price\n1,5\n2,25\n", ["line 2", "decimal"], {"sep": ";", "decimal": ","}),
        ('a,b\n"1,250",2\n"3,500",4\n', ["line 2", "'1,250'", "thousands="], {"thousands": ","}),
        ("a,b\n$5,2\n€7.50,4\n", ["'a'", "$"], {"text": "a"}),
        ("day,b\n01/02/2024,2\n03/04/2024,4\n", ["line 2", "dayfirst="], {"dayfirst": True}),
        (f'a,b,c\n{ROWS}1,"2,3\n{ROWS}', ["line 42", "never closed"], None),
        (f'a,b,c\n1,2,"x\n{ROWS}1,2,"y\n', ["line 2", "stray quote"], None),
        ("y,v\n0,1 2 3\n1,4 5 6\n0,7 8\n", ["line 4", "'v'", "list of 2"], {"text": "v"}),
        (f"a,b,c\n{ROWS * 99}1,2,x\0\n", ["line 3962", "zero byte"], None),
        ("", ["empty"], None),
        ("\n,,\n", ["empty"], None),
        ("a,b,c\n", ["header but no rows"], None),
        (bytes(range(256)) * 20, ["binary"], None),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_bad_input_is_refused_with_its_place_and_a_fix_that_works(write, text, words, fix):
    with pytest.raises(DataError) as refusal:
        nextbatch.load(write(text))
    for word in words:
        assert word in str(refusal.value)
    if fix:
        assert len(whole(nextbatch.load(write(text), **fix))[0]) > 0


@pytest.mark.parametrize("count", [2, 30])
@pytest.mark.parametrize(
    ("names", "low", "high"),
    [
        (["country", 2019, 2020, 2021], 1000, 3000),
        (["country", 2019, 2020, 2021], 1900, 2100),
        (["country", 2000, 2015], 3000, 9000),
        (["store", *range(1, 13)], 0, 40),
        (["question", 1, 2, 3, 4, 5], 0, 9),
        (["question", 1, 2, 3], 0, 40),
        (["shoe", 36, 38, 40, 42], 10, 99),
    ],
)
def test_numbers_that_may_be_names_are_not_trained_on(write, names, low, high, count):
    values = np.random.default_rng(0).integers(low, high, (count, len(names) - 1)).tolist()
    lines = [names] + [[f"item{number}", *row] for number, row in enumerate(values)]
    path = write("".join(",".join(map(str, line)) + "\n" for line in lines))
    with pytest.raises(DataError, match="numbers in a pattern") as refusal:
        nextbatch.load(path)
    as_header, as_row = refusal.value.fix.options
    data = nextbatch.load(path, **as_header)
    assert data.features == list(map(str, names))
    same(whole(data)[0][:, 1:], values)
    assert len(nextbatch.load(path, **as_row)) == count + 1


@pytest.mark.parametrize(
    "text",
    [
        "Ann,1950,2010\nBob,1921,1999\nEve,1964,2020\n",
        "a,1,2,3\nb,4,5,6\nc,7,8,9\n",
        "1,2,3,4,5\n2,4,6,8,10\n3,6,9,12,15\n",
        "Ann,3,4,5\nBob,5,1,2\nEve,2,2,4\n",
    ],
)
def test_a_first_row_that_only_happens_to_be_in_order_is_read(write, text):
    assert len(nextbatch.load(write(text))) == 3


@pytest.mark.parametrize(
    ("text", "names", "count"),
    [
        ("name,age\n\nAnn,unknown\nBob,31\nEve,45\n", ["name", "age"], 3),
        ("age,size\n\nunknown,unknown\n31,2\n45,7\n", ["age", "size"], 3),
        ("name\n\nLee, Ann\nRay, Bob\n", ["name"], 2),
        ("item\n\ntea, 5\njam, 7\n", ["item"], 2),
        ("price\n\n1,5\n2,25\n", ["price"], 2),
    ],
)
def test_names_above_a_blank_line_are_refused_and_the_fix_keeps_them(write, text, names, count):
    with pytest.raises(DataError, match="may be a header, or a title") as refusal:
        nextbatch.load(write(text))
    data = nextbatch.load(write(text), **refusal.value.fix.options[0])
    assert (data.features, len(data)) == (names, count)


@pytest.mark.parametrize("rows", ["7,2,3\n5,6,9\n", "7,2,3,4,1\n5,6,9,8,2\n", "a,b,c\nd,e,f\n"])
def test_two_names_above_a_blank_line_and_wider_rows_are_not_skipped(write, rows):
    with pytest.raises(DataError, match=r"3 cells|5 cells|or a title"):
        nextbatch.load(write("age,size\n\n" + rows))


@pytest.mark.parametrize("title", ["Survey", "Our pets", "Pets, May"])
@pytest.mark.parametrize("rows", ["name,age\nAnn,31\nBob,45\n", "Ann,3,1\nBob,4,5\n"])
def test_a_title_above_a_blank_line_is_skipped(write, title, rows):
    assert len(nextbatch.load(write(f"{title}\n\n{rows}"))) == 2


@pytest.mark.parametrize("lengths", [(2, 1, 3), (2, 1, 3, 4, 5, 6), (2, 1, 6, 3, 4)])
def test_a_few_rows_that_all_differ_in_length_are_called_so(write, lengths):
    items = ["milk", "bread", "eggs", "tea", "jam", "ham"]
    path = write("".join(",".join(items[-length:]) + "\n" for length in lengths))
    with pytest.raises(DataError, match=f"from 1 to {max(lengths)} cells") as refusal:
        nextbatch.load(path)
    assert len(nextbatch.load(path, header=None, **refusal.value.fix.options[0])) == len(lengths)


@pytest.mark.parametrize(
    ("top", "count"),
    [
        ("Price,Close,High\nTicker,AAPL,AAPL\nDate,,\n", 3),
        ("Price,Close,High\nTicker,AAPL,AAPL\nDate,,\n", 28),
        (",Close,High\n,mean,max\nday,,\n", 28),
        ("Day,Close,High\nunit,USD,USD\ntype,float,float\n", 3),
    ],
)
def test_the_fix_for_several_headers_leaves_only_the_first(write, top, count):
    path = write(top + "".join(f"2024-01-{day + 1:02},1.5,{day}.5\n" for day in range(count)))
    with pytest.raises(DataError, match="look like headers") as refusal:
        nextbatch.load(path)
    data = nextbatch.load(path, **refusal.value.fix.options[0])
    assert data.column("High").tolist() == [day + 0.5 for day in range(count)]


def test_missing_markers_count_only_among_numbers(write):
    markers = ["", " ", "NA", "N/A", "NaN", "null", "?"]
    data = nextbatch.load(
        write(
            "a,b\n1,x\n"
            + "".join(f"{marker},{marker or 'x'}\n" for marker in markers).replace(" , ", " ,x")
            + "2,\n"
        )
    )
    x, _ = whole(data)
    same(x[:, 0], [1, *[NAN] * 7, 2])
    assert data.column("b").tolist() == ["x", "x", "x", *markers[2:], None]


def test_own_markers_apply_to_numbers_text_and_hashes(write):
    path = write("a,b,c\n-200,x,x\n-200.0,none,none\n3,y,NA\n")
    data = nextbatch.load(path, na_values=[-200, "none"], hash={"c": 1000})
    same(whole(data)[0], [[NAN, 0, zlib.crc32(b"x") % 1000], [NAN] * 3, [3, 1, zlib.crc32(b"NA") % 1000]])
    assert data.categories == {"b": ["x", "y"]}
    assert data.column("c").tolist() == ["x", None, "NA"]


def test_booleans_dates_and_lists(write):
    text = 'on,day,v,y\nTrue,1970-01-02,"[0.5, 2]",cat\nfalse,2024-02-29T12:00:00,"[3, 4e1]",ant\n,NA,,cat\n'
    data = nextbatch.load(write(text), label="y")
    x, y = whole(data, dtype="float64")
    same(x, [[1, 86400, 0.5, 2], [0, 1709208000, 3, 40], [NAN] * 4])
    same(y, [1, 0, 1], "int64")
    assert (data.features, data.classes) == (["on", "day", "v[0]", "v[1]"], ["ant", "cat"])


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        ('"1,234,567.5";12', {"thousands": ","}),
        ("1,234,567.5;12", {}),
        ("1.234.567,5;12", {}),
        ("1\u202f234\u202f567,5;12", {}),
        ("12,34,567.5;12", {"thousands": ","}),
        ("1.234.567,5;12", {"thousands": "."}),
        ("1 234 567,5;12", {"thousands": " ", "decimal": ","}),
        ("1\u00a0234\u00a0567.5;12", {"thousands": "\u00a0"}),
    ],
)
def test_thousands(write, cells, options):
    same(whole(nextbatch.load(write(f"a;b\n{cells}\n"), **options))[0], [[1234567.5, 12]])


@pytest.mark.parametrize(
    ("early", "late", "count", "last_row"),
    [
        ("1,2,\n", "3,4,5\n", 1, [3, 4, 5]),
        ("1;\n", "3;[4, 5]\n", 9, [3, 4, 5]),
        ("1;2\n", "3;4,5\n", 1, [3, 4.5]),
        ("1;2\n", "3;4,5\n", 900, [3, 4.5]),
        ("1;2\n", "3;1,234.5\n", 1, [3, 1234.5]),
    ],
)
def test_a_spelling_that_starts_late_is_understood(write, early, late, count, last_row):
    data = nextbatch.load(write(early * 2000 + late * count))
    assert len(data) == 2000 + count
    same(data[-1][0], last_row)


def test_text_that_starts_late_makes_a_text_column(write):
    data = nextbatch.load(write("a,b\n" + "7,1\n" * 2000 + "x,1\n" * 2000))
    assert data.categories == {"a": ["7", "x"]}


def test_a_few_numbers_beside_a_word_are_categories(write):
    assert nextbatch.load(write("a,b\n" + "7,1\n" * 9 + "oops,1\n")).categories == {"a": ["7", "oops"]}


def test_many_texts_get_sorted_codes(write):
    texts = [f"{number * 7919 % 50_000:x}" + "z" * (number % 3 * 6) for number in range(150_000)]
    data = nextbatch.load(write("t,n\n" + "".join(f"k{text},1\n" for text in texts)), threads=3)
    known, codes = np.unique(texts, return_inverse=True)
    assert data.categories["t"] == [f"k{text}" for text in known]
    same(whole(data)[0][:, 0], codes)


def test_too_many_texts_are_refused_and_hash_reads_them(write, monkeypatch):
    monkeypatch.setattr(scan, "MOST_TEXTS", 1000)
    path = write("n,user\n" + "".join(f"1,u{number}\n" for number in range(60_000)))
    with pytest.raises(DataError, match=r"hash=\{'user'"):
        nextbatch.load(path)
    assert nextbatch.load(path, hash={"user": 97})[5][0][1] == zlib.crc32(b"u5") % 97


@pytest.mark.parametrize(
    "options", [{}, {"missing": "drop"}, {"features": ["long", "n"]}, {"hash": {"short": 50}}]
)
def test_a_file_that_fits_in_memory_is_parsed_once(write, monkeypatch, options):
    rows = [
        f"{n / 8},{n * 7 % 999:x}k,{f'one long text {n % 333}' * (n % 9 > 0)},{n % 2 == 0},{'ab'[n % 2]}"
        for n in range(90_000)
    ]
    path = write("n,short,long,on,y\n" + "\n".join(rows))
    scanned = nextbatch.load(path, label="y", threads=3, **options)
    expected = whole(nextbatch.load(path, label="y", **options))  # its scan is cached, so it parses again
    monkeypatch.delattr(read_job, "parse")
    for found, wanted in zip(whole(scanned), expected, strict=True):
        same(found, wanted, wanted.dtype)


@pytest.mark.parametrize(
    ("cell", "dtype"),
    [("7", "float32"), ("123456789", "int32"), ("12345678901", "int64"), ("123456789", "float64")],
)
def test_a_few_of_many_columns_are_parsed_once_in_any_dtype(write, monkeypatch, cell, dtype):
    other = "0.5" if dtype == "float64" else "3"
    path = write("a,b" + ",unread" * 200 + "\n" + f"{cell},{other}{',1' * 200}\n" * 50)
    data = nextbatch.load(path, features=["a", "b"])
    monkeypatch.delattr(read_job, "parse")
    x, _ = whole(data)
    assert x.dtype == dtype
    assert x.tolist() == [[int(cell), float(other)]] * 50


def test_a_misspelt_name_gets_the_nearest(write):
    with pytest.raises(DataError, match="nearest names are 'species'"):
        nextbatch.load(write("width,species\n1,a\n"), label="Speceis")


def test_files_are_matched_by_name_and_share_their_codes(write, tmp_path):
    write("a,t,y\n1,m,0\n2,7,1\n", "1.csv")
    write("y;a;t\n1;3,5;8\n", "2.csv")
    write("a,t,y\n", "3.csv")
    write("a,t,y\n4,b,\n", "4.csv")
    data = nextbatch.load(tmp_path / "[1-3].csv", label="y")
    same(whole(data)[0], [[1, 2], [2, 0], [3.5, 1]])
    same(data[[2, 0, 2]][1], [1, 0, 1])
    with pytest.raises(DataError, match=r"4\.csv, line 2: the label 'y' is missing"):
        nextbatch.load(tmp_path / "*.csv", label="y")


def test_files_without_headers_may_have_counts_above_and_an_empty_last_column(write):
    data = nextbatch.load(
        [write("1,2,low,high\n1.5,2,3\n", "1.csv"), write("2,2,low,high\n4,5,\n7,8,\n", "2.csv")]
    )
    same(whole(data)[0], [[1.5, 2, 3], [4, 5, NAN], [7, 8, NAN]])


def test_repr_says_what_was_understood_and_keeps_text_as_text(write):
    data = nextbatch.load(write("#;<b>;y\x1b[2J;\n0;1,5;a;\n1;2;b;\n"), label=-1)
    for words in ("2 rows", "semicolons", "decimal commas", "'#' (a row id)", "nameless empty", "'a', 'b'"):
        assert words in repr(data)
    assert "\x1b" not in repr(data)
    assert "&lt;b&gt;" in data._repr_html_()


def test_a_rare_note_in_a_nameless_last_column_is_no_shift(write):
    data = nextbatch.load(write("a,b,\n" + "1,2,\n" * 9 + "1,,\n3,4,5\n1,2,\n"))
    same(data[10][0], [3, 4, 5])


def test_a_padded_title_above_rows_without_a_header_names_no_column(write):
    data = nextbatch.load(write("Readings,,\n,,\n1.5,2,-3\n4,5.25,6\n70,80,9\n"))
    assert data.features == ["0", "1", "2"]
    same(whole(data)[0], NUMBERS)


def test_a_first_row_that_starts_with_a_spreadsheet_error_is_no_commented_header(write):
    path = write("#DIV/0!,2,-3\n4,5.25,6\n70,80,9\n")
    with pytest.raises(DataError, match="'#DIV/0!'"):
        nextbatch.load(path)
    same(whole(nextbatch.load(path, na_values=["#DIV/0!"]))[0], [[NAN, 2, -3], *NUMBERS[1:]])


def test_groups_above_the_header_of_a_short_file_do_not_make_it_a_row(write):
    path = write("Body,,Cost\na,b,c\n1.5,2,-3\n4,5.25,6\n70,80,9\n")
    with pytest.raises(DataError, match="both look like headers") as caught:
        nextbatch.load(path)
    data = nextbatch.load(path, **caught.value.fix.options[1])
    assert data.features == ["a", "b", "c"]
    same(whole(data)[0], NUMBERS)
