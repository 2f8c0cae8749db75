"""A private app's visitors, while Django takes questions and lets them wait."""

import asyncio

import pytest
from aiohttp import web

from ocxlib import paths
from releases.host import access, sockets
from releases.host.access_messages import Question, Verdict
from releases.host.proxy_answers import Rejected, redirect


def test_only_the_first_visit_waits_and_django_still_decides_on_those_whom_it_answers(server, monkeypatch):
    slow, lapsed, stranger = (Question(project="demo", app="site", passes=name) for name in ("slow", "lapsed", "new"))
    asked, verdicts, over = [], dict.fromkeys(("slow", "lapsed"), Verdict(visitor="dev")), asyncio.Event()

    async def django(request):
        asked.append(passes := (await request.json())["passes"])
        if passes not in verdicts:
            await over.wait()
        return web.Response(text=verdicts.get(passes, Verdict()).model_dump_json())

    async def visit():
        await (runner := web.ServerRunner(web.Server(django))).setup()
        await web.UnixSite(runner, paths.socket("web")).start()
        checker = access.Access()
        assert [(await checker.check(each)).visitor for each in (slow, lapsed)] == ["dev"] * 2

        verdicts.clear()
        with pytest.raises(Rejected):
            await checker.check(stranger)
        verdicts["lapsed"] = Verdict(answer=redirect("/sign-in/"))
        for _ in range(30):
            assert (await checker.check(slow)).visitor == "dev"
        assert asked.count("slow") < 10

        while not (await checker.check(lapsed)).answer:  # though the other's question is still open
            await checker.check(slow)
            await asyncio.sleep(0.01)
        over.set()
        await checker.close()
        await runner.cleanup()

    monkeypatch.setattr(access, "_SILENT_SECONDS", 10_000)
    sockets.wait_for(visit())
