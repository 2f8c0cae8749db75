"""What the app host is told to serve."""

import errno
import os
from unittest.mock import patch

import pytest

from ocxlib import paths
from ocxlib.errors import DiskFull
from releases import controller, desired_state, services
from releases.host import state
from releases.models import Request

NO_ROOM = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def desired():
    return state.Reader().read().apps["demo", "site"]


def test_a_full_disk_delays_a_page_and_loses_nothing(site):
    site.repo.app("site", private=True)
    with patch.object(desired_state, "mark_stale", side_effect=NO_ROOM), pytest.raises(OSError, match="No space"):
        site.server.sync()
    with patch.object(state, "save", side_effect=NO_ROOM):
        site.server.sync()
    assert site.app.rules.private
    assert not desired().private
    desired_state.refresh(site.server.project)
    assert desired().private


def test_an_accept_that_meets_a_full_disk_is_taken_up_again(site):
    request = site.ask(services.accept, site.stage())
    with patch.object(desired_state, "refresh", side_effect=NO_ROOM), pytest.raises(DiskFull):
        controller.answer(Request.objects.get(hash=request))
    assert site.server.answer(request).fields["kind"] == "served"


def test_a_rebuild_never_tells_the_app_host_of_an_earlier_release(site):
    _, second = site.ship("one"), site.ship("two")
    with patch.object(paths, "write_privately", wraps=paths.write_privately) as write:
        site.server.lose_database()
    assert [call.args[0] for call in write.call_args_list if call.args[0].name == "state.json"] == []
    assert desired().served.release == second
    assert not state.is_stale()
