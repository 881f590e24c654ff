"""The link prediction example, from its files to its result."""

import gzip

import pytest
import torch
import train
from families import family_triples
from ranking import Answers, ranks
from support.assertions import raises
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


@pytest.mark.parametrize(
    "text",
    [
        "src,dst,rel\nA,B,p\n",
        "head_id,relation_id,tail_id\nA,p,B\n",
        "source,metaedge,target\nA,p,B\n",
        "head,relation,tail,type\nA,p,B,train\n",
        "Head Name,Head ID,Tail ID,Edge Type\nAnn,A,B,p\n",
        "# head\ttail\trelation\nA\tB\tp\n",
        "My graph,,\n\nhead,tail,relation\nA,B,p\nhead,tail,relation\nA,B,p\n",
        "1\nA p B\n",
    ],
)
def test_headings_titles_and_counts_are_not_triples(text, tmp_path):
    assert read(tmp_path, text) == [("A", "p", "B")]


def test_a_fact_about_words_that_are_also_headings_is_kept(tmp_path):
    assert len(read(tmp_path, "head opposes tail\nup opposes down\n")) == 2


def test_counted_numbers_with_the_relation_last_need_an_order(tmp_path):
    text = "10\n" + "".join(f"{i} {i + 1} {i % 2}\n" for i in range(10))
    with raises(InputError, "--order htr"):
        read(tmp_path, text)
    assert read(tmp_path, text, "htr")[0] == ("0", "0", "1")


def test_another_order_of_columns(tmp_path):
    assert read(tmp_path, "1 2 r", "htr") == [("1", "r", "2")]


@pytest.mark.parametrize(
    ("data", "fragments"),
    [
        ("\n\n", ["no triples"]),
        ("head,relation,tail\n", ["no triples"]),
        ("a\tb\tc\n\nd\te\n", ["line 3", "tabs", "got 2"]),
        ("New York\tUS\n", ["line 1", "tabs", "got 2"]),
        ("source,verb,target\nA,p,B\n", ["line 1", "looks like headings"]),
        ("drug,effect,gene\n" + "A,p,B\n" * 9, ["line 1", "looks like headings"]),
        ("head,source,relation,tail\nA,web,p,B\n", ["line 1", "mean the same"]),
        ("My own graph\nhead tail relation\nA B p\n", ["line 1", "above the headings"]),
        ("3\nA p B\n", ["line 1", "announces 3 triples, but 1 follow"]),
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


def test_leaked_triples_leave_the_training_set_on_request(tmp_path, capsys):
    (tmp_path / "train").write_text("a likes b\nb likes c\nc likes d\n")
    (tmp_path / "test").write_text("a likes b\nc likes d\nd likes a\n")
    arguments = [str(tmp_path / "train"), "--test", str(tmp_path / "test"), "--drop-leaked"]
    training, test, _ = train.load(train.parse_arguments(arguments))
    assert training == [("b", "likes", "c")]
    assert len(test) == 3
    assert "Dropped:  2 training triples" in capsys.readouterr().out


def test_the_command_reports_bad_input_in_one_line(tmp_path, capsys):
    path = tmp_path / "few.txt"
    path.write_text("a b c\n")
    for arguments, cause in [
        ([tmp_path / "missing"], "cannot read"),
        ([path], "at least 10 triples"),
        ([path, "--test", path], "pass --drop-leaked"),
        ([path, "--test", path, "--drop-leaked"], "none is left"),
        ([path, "--drop-leaked"], "needs --test"),
        (["--test", path], "need a file"),
    ]:
        assert train.main([str(argument) for argument in arguments]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert cause in line
