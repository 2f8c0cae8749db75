"""Setting an app's secrets in the dashboard."""

from releases.host.spec import Secrets

URL = "/projects/demo/apps/site/secret/"


def test_every_value_that_was_typed_is_set_and_the_others_are_left(site):
    site.repo.app("site", serve="cgi", command=["true"], secrets=["URL", "KEY"], preview_secrets=["URL"])
    site.server.sync()
    admin, rows = site.server.browser("admin"), {"name": ["URL", "KEY", "URL"], "preview": ["", "", "1"]}
    admin.post(URL, rows | {"value": ["", "kept", ""]})
    page = admin.post(URL, rows | {"value": ["real", "", "trial"]}, follow=True)
    served, previews = (Secrets("demo", "site", preview) for preview in (False, True))
    assert [served.read("URL"), served.read("KEY"), previews.read("URL")] == ["real", "kept", "trial"]
    assert "For previews, URL is set" in page.text
    assert admin.post(URL, rows | {"value": ["", "", ""]}).status_code == 400
