import pytest

from ocxlib.protocol import protected_files


@pytest.mark.parametrize(
    ("command", "script"),
    [
        (["./verify", "--all"], "verify"),
        (["python3", "-B", "ci/verify.py"], "ci/verify.py"),
        (["/bin/sh", "-ec", "./verify.sh && echo done"], "verify.sh"),
        (["sh", "-c", "echo checking && sh verify.sh"], "verify.sh"),
        (["sh", "-c", "./verify.sh; exit $?"], "verify.sh"),
        (["bash", "-euo", "pipefail", "verify.sh"], "verify.sh"),
        (["bash", "-o", "pipefail", "-c", "if CI=1 timeout 60 ./verify.sh; then exit; fi"], "verify.sh"),
        (["env", "PATH=bin/x", "./verify.sh"], "verify.sh"),
        (["sh", "-c", "./verify.sh 2>&1 | tee log"], "verify.sh"),
        (["sh", "-c", "python3 app.py >out && diff out want && (./verify.sh >log)"], "verify.sh"),
        (["sh", "-c", 'test "$(python3 hello.py)" = Hello'], None),
        (["sh", "-c", "echo 3 | python3 fizz.py 2>&1 | sort | diff - want"], None),
        (["sh", "-c", "make && ./app | grep -q Hello"], None),
        (["bash", "-c", "cmp <(./app) want"], None),
        (["sh", "-c", "./spellcheck.py | diff - want"], None),
        (["sh", "-c", "echo bob | python3 login.py | grep -q password"], None),
        (["sh", "-c", "./plan.py | grep -q failover"], None),
        (["sh", "-c", "bash -c './app.py 3' | diff - want"], None),
        (["sh", "-c", "timeout 5 sh -c 'python3 app.py < in' > out; diff out want"], None),
        (["sh", "-c", "make && ./app > out && grep -v '^#' out | diff - want"], None),
        (["sh", "-c", "./app > out; sort <out | cmp - want"], None),
        (["sh", "-c", "echo 1 | python3 app.py > out || exit 1; diff out want"], None),
        (["sh", "-c", "./go.sh > log || grep -i error log"], "go.sh"),
        (["sh", "-c", "./go.sh | grep -q ALL_PASSED"], "go.sh"),
        (["sh", "-c", "./go.sh | grep -q '0 failures'"], "go.sh"),
        (["sh", "-c", './run.sh > log 2>&1 || exit 1; grep -q "Ran 12" log'], "run.sh"),
        (["sh", "-c", "./run.sh > log; rc=$?; grep -i error log; exit $rc"], "run.sh"),
        (["sh", "-c", "./run.sh > log 2>&1 || { echo ${RED}bad; grep -i error log; exit 1; }"], "run.sh"),
        (["sh", "-c", "./run.sh > log && cat log | grep -c assert"], "run.sh"),
        (["sh", "-c", "python3 gen.py > in.txt && python3 sol.py < in.txt | diff - want"], "gen.py"),
        (["sh", "-c", "./want.sh > want; ./app | diff - want"], "want.sh"),
        (["sh", "-c", "./app > out; grep -q Hello out || exit 1"], None),
        (["sh", "-c", "./go.sh | grep -q testsPassed"], "go.sh"),
        (["sh", "-c", "sh grade.sh | grep -q 100"], "grade.sh"),
        (["sh", "-c", "python3 score.py out | grep -q 100"], "score.py"),
        (["sh", "-c", "bash -c './run.sh'>log"], "run.sh"),
        (["sh", "-c", "./go.sh | grep -q 'All passed'"], "go.sh"),
        (["sh", "-c", "./go.sh >log; ! grep FAIL log"], "go.sh"),
        (["sh", "-c", "./verify.sh | tee log\ngrep -c ok log"], "verify.sh"),
        (["sh", "-c", "out=$(ci/all.sh) || exit 1"], "ci/all.sh"),
        (["sh", "-c", "./go.sh > log 2>&1 || { grep FAIL log; exit 1; }"], "go.sh"),
        (["sh", "-c", "./go.sh 2>&1 | grep -v Warning"], "go.sh"),
        (["sh", "-c", "./go.sh > /dev/null && grep -q v1 VERSION > /dev/null"], "go.sh"),
        (["sh", "-c", "bash -ec 'cd . && ./go.sh'"], "go.sh"),
        (["sh", "-c", 'echo "see (src/lib.py)"'], None),
        (["python3", "-m", "doctest", "library.py"], None),
        (["python3", "-c", "import library"], None),
        (["/usr/bin/make", "test"], None),
        (["sh", "-c"], None),
    ],
)
def test_the_script_of_a_check_is_found_and_the_code_under_test_is_not(command, script):
    assert protected_files.scripts_of(command) == [script] * bool(script)


@pytest.mark.parametrize("path", ["src/contest.py", "src/test_runner/core.py", "src/check.py", "latest.js", "go.mod"])
def test_ordinary_source_is_open_by_default(path):
    assert not protected_files.matcher(tuple(protected_files.USUAL), True)(path)


def test_a_stored_check_covers_only_what_it_covered():
    covers = protected_files.matcher(("test_*.py",), False)
    assert covers("test_a.py")
    assert not covers("pkg/test_a.py")
