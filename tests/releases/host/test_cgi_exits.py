"""An answer that a CGI program broke off must not look whole."""

import pytest

SCRIPT = r"""printf 'Content-Type: text/plain\n'
case $PATH_INFO in
  /killed) printf '\nhalf'; kill -KILL $$ ;;
  /short) printf 'Content-Length: 9\n\nhalf'; exit 1 ;;
  /untidy) printf '\nwhole'; exit 1 ;;
  *) printf '\nwhole' ;;
esac"""


@pytest.mark.parametrize(("path", "status"), [("/killed", 502), ("/short", 502), ("/untidy", 200)])
def test_the_status_follows_how_it_ended(hosting, path, status):
    hosting.serve({"app.sh": SCRIPT}, serve="cgi", command=["sh", "app.sh"])
    assert hosting.get(path).status_code == status
