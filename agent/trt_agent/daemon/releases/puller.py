"""Polls each model's channel, and downloads a new release. Taking it is an ordinary deploy."""

import logging
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace

from trt_agent.daemon.commands import Commands, Overtaken
from trt_agent.daemon.context import DaemonContext
from trt_agent.daemon.model import ManagedModel
from trt_agent.daemon.reconcile.rebuild import spec_failure
from trt_agent.daemon.releases import channel
from trt_agent.daemon.releases.downloads import Downloads
from trt_agent.daemon.releases.importer import Importer, Needs
from trt_agent.findings import Failure, Finding, error, errors, findings_of, is_final
from trt_agent.printable import printable
from trt_agent.protocol.release import DownloadRequest, PackageVerified, PollRequest
from trt_agent.release.package import describe_platform
from trt_agent.release.statement import Release, Statement, Verified
from trt_agent.runner.workers import Stopped
from trt_agent.spec.config import Config
from trt_agent.spec.pull import Pull
from trt_agent.store.channels import Channels, Noticed, read_channels, write_channels
from trt_agent.store.records import BuildRecord
from trt_agent.store.state import Author

log = logging.getLogger(__name__)

_TICK_SECONDS = 1.0
_DOWNLOAD_SECONDS = 3600.0
"""A longer download goes on after the next poll, so that a newer release can replace it."""


@dataclass
class _Schedule:
    pull: Pull
    due_at: float
    failures: int = 0
    last_answer: tuple[object, PackageVerified] | None = None
    """With the keys that were trusted then."""


class _Paused(Exception):
    """A download has used up its time, or the daemon is stopping."""


class Puller:
    """One model pulls at a time, so that downloads don't share a slow link."""

    def __init__(self, context: DaemonContext, commands: Commands, importer: Importer) -> None:
        self._context, self._commands, self._importer = context, commands, importer
        self._downloads = Downloads(context.store)
        self._schedules: dict[ManagedModel, _Schedule] = {}
        self._config: Config | None = None
        self._lock = threading.Lock()

    def step(self) -> None:
        if self._lock.acquire(blocking=False):
            try:
                self._pull_what_is_due()
            finally:
                self._lock.release()
        self._context.stopping.wait(_TICK_SECONDS)

    def pull_now(self, model: ManagedModel, by: str, *, again: bool) -> BuildRecord | None:
        """Poll on request, whatever the window. Return the build of a new release."""
        with self._lock:
            self._follow_config()
            if model not in self._schedules:
                fix = "Give it a `pull` key in the device's config."
                raise Failure(error("conflict", f"{model.name} follows no channel.", fix))
            build = self._attempt(model, by, deadline=None, again=again)
            if failed := errors(model.pull.findings or ()):
                raise Failure(*failed)
            return build

    def _pull_what_is_due(self) -> None:
        self._follow_config()
        for model, schedule in self._schedules.items():
            pull, now = schedule.pull, self._context.now().uptime
            open_for = pull.window.seconds_left(_time_of_day()) if pull.window else float("inf")
            if not open_for:  # Drawn anew each time, since the clock may jump into the window.
                schedule.due_at = now + channel.first_delay(pull, waits_for_window=True)
            elif now >= schedule.due_at and not self._context.stopping.is_set():
                self._attempt(model, "pull", deadline=now + min(open_for, _DOWNLOAD_SECONDS))

    def _follow_config(self) -> None:
        """Start again after a reload, which may have corrected whatever made a poll fail."""
        context = self._context
        with context.lock:
            config, models = context.config, context.models
            if config is self._config:
                return
            self._config, self._schedules = config, {}
            for model in models.values():
                if pull := model.entry.pull:
                    self._schedules[model] = _Schedule(
                        pull, context.now().uptime + channel.first_delay(pull)
                    )
                else:
                    model.pull = channel.PullStatus()
        self._downloads.keep_only({model.name for model in self._schedules})

    def _attempt(
        self, model: ManagedModel, by: str, deadline: float | None, *, again: bool = False
    ) -> BuildRecord | None:
        schedule, build = self._schedules[model], None
        try:
            build, findings = self._pull(model, schedule, by, deadline, again)
        except _Paused:
            if deadline is None:
                raise Failure(
                    error("interrupted", "The download was stopped.", "It goes on later.")
                ) from None
            return None
        except Exception as problem:  # noqa: BLE001 - one model's trouble must not stop the others
            findings = findings_of(problem)
        self._record(model, findings)
        schedule.failures = 0 if is_final(findings) else schedule.failures + 1
        schedule.due_at = self._context.now().uptime + channel.next_delay(
            schedule.pull, schedule.failures
        )
        return build

    def _pull(
        self, model: ManagedModel, schedule: _Schedule, by: str, deadline: float | None, again: bool
    ) -> tuple[BuildRecord | None, tuple[Finding, ...]]:
        pull, here, trust = schedule.pull, self._importer.platform(), self._importer.trust()
        verified = self._poll(schedule, trust)
        statement, build = verified.statement, None
        release = channel.release_for(statement, model.name, pull.channel.tag)
        noticed = self._notice(model, release, describe_platform(here), again)
        state = model.store.state
        if _lacks_parts(model, release):
            noticed = self._notice(model, release, noticed.platform, again=True)
        if channel.is_pending(noticed, state):
            needs = self._fetch(model, pull, verified, deadline)
            if (model.entry.pull, self._importer.trust()) != (pull, trust):
                raise _Paused  # A reload has changed what may be taken.
            assert needs.package
            author = Author(by=by, reason=f"Release {release}.", at=self._context.now().wall)
            with suppress(Overtaken):
                build = self._commands.import_package(
                    model.name, needs.package, author, unless_after=noticed.after_command
                )
            noticed = self._notice(model, release, noticed.platform)
        self._downloads.discard(model.name)
        return build, channel.notices(noticed, model.store.state)

    def _poll(self, schedule: _Schedule, trust: object) -> Verified:
        last = schedule.last_answer
        known = last[1] if last and last[0] == trust else None
        request = PollRequest(
            channel=schedule.pull.channel,
            access=schedule.pull.access,
            trusted_keys=self._context.config.trusted_keys,
            known=known.manifest if known else None,
        )
        answer = self._importer.run("poll", request).last(PackageVerified) or known
        assert answer
        schedule.last_answer = trust, answer
        return answer.verified

    def _notice(
        self, model: ManagedModel, release: Release, platform: str, again: bool = False
    ) -> Noticed:
        layout = self._context.store.layout
        with self._context.lock:
            stored, state = read_channels(layout, model.name), model.store.state
            before = stored or _recover_channels(model, platform)
            channels = channel.after_poll(before, release, state, platform, again=again)
            if channels != stored:
                write_channels(layout, model.name, channels)
            model.pull = replace(model.pull, newest=release)
        assert channels.noticed
        return channels.noticed

    def _fetch(
        self, model: ManagedModel, pull: Pull, verified: Verified, deadline: float | None
    ) -> Needs:
        """Download the list of contents, and then the package that it has for this platform."""
        needs = self._importer.needs(verified)
        if needs.package is None:
            self._download(model, pull, verified.statement, needs, deadline)
            needs = self._importer.needs(verified)
        self._context.store.blobs.intact(needs.blobs)  # It sets a damaged one aside.
        self._download(model, pull, verified.statement, needs, deadline)
        return needs

    def _download(
        self,
        model: ManagedModel,
        pull: Pull,
        statement: Statement,
        needs: Needs,
        deadline: float | None,
    ) -> None:
        # Asked again afterwards, since a blob that was here may be collected in a long download.
        while missing := self._importer.missing(needs):
            sizes = {sha256: statement.sizes[sha256] for sha256 in missing}
            left = deadline - self._context.now().uptime if deadline else 24 * _DOWNLOAD_SECONDS
            with self._downloads.receiving(model.name, sizes, keep=statement.files) as folder:
                request = DownloadRequest(
                    channel=pull.channel, access=pull.access, sizes=sizes, folder=folder
                )
                try:
                    self._importer.run("download", request, left)
                except Stopped:
                    raise _Paused from None

    def _record(self, model: ManagedModel, findings: tuple[Finding, ...]) -> None:
        if self._context.stopping.is_set():
            return
        status, failed = model.pull, errors(findings)
        if [f.message for f in findings] != [f.message for f in status.findings or ()]:
            model.metrics.count_findings(findings)
            lines = (" ".join([f"{f.code}:", f.message, *f.evidence]) for f in findings)
            level = logging.WARNING if findings else logging.INFO
            log.log(
                level, "%s: pull: %s", model.name, printable(" ".join(lines)) or "it works again"
            )
        last_success = status.last_success if failed else self._context.now().wall
        model.pull = replace(status, findings=findings, last_success=last_success)


def _lacks_parts(model: ManagedModel, release: Release) -> bool:
    """Return True if the release is wanted, and failed because the store has lost some of it."""
    state = model.store.state
    failure = spec_failure(state, model.observe())
    is_lost = failure and any(each.code == "package-incomplete" for each in failure.findings)
    return bool(is_lost) and not state.hold and channel.desired_release(state) == release


def _recover_channels(model: ManagedModel, platform: str) -> Channels:
    holders = filter(None, [model.store.state.desired.spec, *model.store.engines.values()])
    packages = filter(None, (holder.origin.package for holder in holders))
    releases = [package.release for package in packages if package.release]
    return channel.recovered(releases, model.store.state, platform)


def _time_of_day() -> float:
    now = time.localtime()
    return 3600 * now.tm_hour + 60 * now.tm_min + now.tm_sec
