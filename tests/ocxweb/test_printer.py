from ocxweb.cli import printer


def test_a_table_shows_counts_and_records_in_words(capsys):
    failures = [{"test": "test_one", "message": "a\nb"}, {"test": "test_two", "message": "c"}]
    printer.show({"jobs": [{"name": "test", "tests": {"passed": 3, "failed": 2}, "failures": failures}]})
    assert capsys.readouterr().out.splitlines()[1] == "test  passed 3, failed 2  test_one, test_two"
