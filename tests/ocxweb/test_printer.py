from ocxweb.cli import printer


def test_a_table_shows_counts_and_records_in_words(capsys):
    failures = [{"test": "test_one", "message": "a\nb"}, {"test": "test_two", "message": "c"}]
    printer.show({"jobs": [{"name": "test", "tests": {"passed": 3, "failed": 2}, "failures": failures}]})
    assert capsys.readouterr().out.splitlines()[1] == "test  passed 3, failed 2  test_one, test_two"


def test_a_file_that_is_not_printed_as_it_is_says_so(capsys):
    for text, is_changed in (("a\tb\r\n", False), ("a\f\n", True)):
        printer.show({"path": "f", "text": text})
        printed = capsys.readouterr()
        assert (printed.out != text, "--json has them" in printed.err) == (is_changed, is_changed)
