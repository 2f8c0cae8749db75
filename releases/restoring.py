"""Which snapshots of its data an app can be rolled back with."""

from core.mirror.models import Artifact
from ocxlib.errors import NotFound
from ocxlib.protocol.constants import Kind

from . import runtime
from .host.snapshots import Snapshot
from .models import App, Release

_SHORTEST_NAME = 4


def named(app: App, name: str) -> Snapshot:
    """It takes the start of a name too."""
    name, kept = name.strip().lower(), runtime.snapshots(app)
    found = [each for each in kept if len(name) >= _SHORTEST_NAME and each.name.startswith(name)]
    if len(found) != 1:
        names = ", ".join(each.name[:10] for each in kept) or "none"
        raise NotFound(f'"{name[:80]}" does not name one snapshot of {app.name}. It has: {names}.')
    return found[0]


def offered(app: App, release: Release) -> list[Snapshot]:
    """The best first: the newest that has the data as this release left it. Then those taken since, oldest first."""
    kept, serving = runtime.snapshots(app), app.servings.filter(release=release.hash).first()
    later = [each for each in reversed(kept) if serving and each.at > serving.at and each.served != release.hash]
    return [each for each in kept if each.served == release.hash] + later


def of_failed_migration(app: App) -> Snapshot | None:
    """The earliest, among those whose accept was declined since the last switch."""
    last = app.servings.order_by("-position").first()
    declined = app.requests.filter(answer=Kind.DECLINED, position__gt=last.position if last else 0)
    names = set(declined.values_list("hash", flat=True))
    return next(
        (each for each in reversed(runtime.snapshots(app)) if each.cause == "migrate" and each.name in names), None
    )


def lacks_migration(app: App, release: Release, restore: str = "") -> bool:
    """Whether a restore has taken the data back to before the migrations of this release and of all later ones.

    `restore` names the snapshot that is about to be restored, if any.
    """
    if not release.kind.is_hosted:
        return False
    later = app.releases.filter(position__gte=release.position)
    migrating = {each.hash for each in later if each.spec(app, preview=False).settings.migrate}
    if release.hash not in migrating:
        return False
    restores = app.requests.filter(answer=Kind.SERVED, fields__has_key="restore")
    snapshots = {each.answer_hash: each.fields["restore"] for each in restores}
    # A snapshot is taken just before its request is answered, which may be long after that was asked.
    answers = dict(app.requests.filter(hash__in=[restore, *snapshots.values()]).values_list("hash", "answer_hash"))
    posts = Artifact.objects.filter(project=app.project_id, hash__in=answers.values())
    positions = dict(posts.values_list("hash", "position"))
    undone_from = positions.get(answers.get(restore, ""))
    for serving in app.servings.order_by("-position"):
        if undone_from and serving.position >= undone_from:
            continue
        if serving.release in migrating:
            return False
        undone_from = positions.get(answers.get(snapshots.get(serving.hash, ""), "")) or undone_from
    return bool(undone_from)


def release_for(app: App, snapshot: Snapshot) -> Release | None:
    """The one whose data it has, if that can still be served. Or else the one that is served now."""
    release = app.release_named(snapshot.served)
    return release if release and release.is_stored and not release.rejection else app.current


def consequences(snapshot: Snapshot | None = None) -> str:
    since = f"since {snapshot.at:%Y-%m-%d %H:%M:%S} UTC" if snapshot else "since the snapshot was taken"
    return (
        f"The app loses everything that was written to /data {since}. Databases outside /data are not touched. "
        "The present data is kept as a new snapshot. Visitors wait while the data is exchanged, and while it is "
        "migrated if it is older than the release."
    )
