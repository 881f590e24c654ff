"""The link prediction example, from its files to its result."""

import gzip

import pytest
import torch
import train
from families import family_triples
from ranking import Answers, ranks
from support import raises
from triples import InputError, read_triples

pytestmark = pytest.mark.no_kernels
TWO = [("a", "likes", "é"), ("é", "knows", "c")]


def read(tmp_path, data, *options):
    path = tmp_path / "triples.txt"
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return read_triples(path, *options)


@pytest.mark.parametrize("separator", ["\t", ",", ", ", ";", " ", "   ", " \t"], ids=repr)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n\n", " \n"], ids=repr)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them(separator, newline, encoding, tmp_path):
    text = newline.join(separator.join(triple) for triple in TWO)
    for whole in (text, newline + text + newline):
        assert read(tmp_path, whole.encode(encoding)) == TWO


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ("Head,Relation,Tail\na,b,c\n,,\n", [("a", "b", "c")]),
        ("sep=;\ntail;note;head;relation\nc;;a\xa0z;b\n", [("a z", "b", "c")]),
        ("# a comment\n#tag b c\n#tag b c\n", [("#tag", "b", "c")]),
        ("New York\tlies in\tthe US, east\t\n", [("New York", "lies in", "the US, east")]),
        ('"Paris, TX",lies in,US\n', [("Paris, TX", "lies in", "US")]),
        ("a,b r c,d\ne r f\n", [("a,b", "r", "c,d"), ("e", "r", "f")]),
        ('"Weird" Al\tplays\t12"\n', [('"Weird" Al', "plays", '12"')]),
        ("<a> <b> <c> .\n", [("<a>", "<b>", "<c>")]),
        (gzip.compress(b"a b c\n", mtime=0), [("a", "b", "c")]),
    ],
)
def test_headings_comments_quotes_and_compression(data, expected, tmp_path):
    assert read(tmp_path, data) == expected


def test_another_order_of_columns(tmp_path):
    assert read(tmp_path, "1 2 r", "htr") == [("1", "r", "2")]


@pytest.mark.parametrize(
    ("data", "fragments"),
    [
        ("\n\n", ["no triples"]),
        ("head,relation,tail\n", ["no triples"]),
        ("a\tb\tc\n\nd\te\n", ["line 3", "tabs", "got 2"]),
        ("New York\tUS\n", ["line 1", "tabs", "got 2"]),
        ("a,b,c,0.5\n", ["line 1", "commas", "got 4"]),
        ("a,b,c\nd,,f\n", ["line 2", "got 2"]),
        ("a b c\nd \xe9 f".encode("latin-1"), ["line 2", "UTF-8"]),
        ("a b c".encode("utf-16-le"), ["UTF-16"]),
        (gzip.compress(b"a b c\n", mtime=0)[:-6], ["cannot read"]),
    ],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(data, fragments, tmp_path):
    with raises(InputError, "triples.txt", *fragments):
        read(tmp_path, data)


def test_ranks_pass_over_other_right_answers_and_split_ties():
    facts = torch.tensor([[0, 0, 1], [0, 0, 2], [1, 0, 3]])
    scores = torch.tensor([[9.0, 5, 7, 1], [9, 5, 7, 1], [2, 2, 2, 2]])
    assert ranks(Answers(facts).filtered(scores, facts), facts[:, 2]).tolist() == [2, 2, 2.5]


def test_the_generated_facts_agree_with_each_other():
    triples = set(family_triples(0))
    mothers = {(h, t) for h, r, t in triples if r == "mother"}
    children = {(t, h) for h, r, t in triples if r in ("son", "daughter")}
    assert len(mothers) > 100
    assert mothers < children


def test_training_beats_the_untrained_model(tmp_path, capsys):
    path = tmp_path / "families.csv"
    path.write_text("\n".join(",".join(triple) for triple in family_triples(1, families=2)))
    mrr = train.run(train.parse_arguments([str(path), "--steps", "60", "--width", "16"]))
    assert mrr["untrained"] < 0.4 < 0.7 < mrr["trained"]
    printed = capsys.readouterr()
    assert f"{mrr['trained']:.3f}" in printed.out
    assert "60/60" in printed.err


def test_the_command_reports_bad_input_in_one_line(tmp_path, capsys):
    path = tmp_path / "few.txt"
    path.write_text("a b c\n")
    for arguments, cause in [
        ([tmp_path / "missing"], "cannot read"),
        ([path], "at least 10 triples"),
        ([path, "--test", path], "also training triples"),
        (["--test", path], "need a file"),
    ]:
        assert train.main([str(argument) for argument in arguments]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert cause in line
