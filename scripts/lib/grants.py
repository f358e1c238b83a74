"""Turns a resolved config into what the service may do beyond its sandbox.

trt-agent check-config FILE --json | python grants.py units|drop-in|folders

`drop-in` also warns, on stderr, of each input file that the service won't be able to read.
"""

import grp
import json
import os
import pwd
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

Config = dict[str, Any]

_USER = "trt-agent"
_STATE_DIRECTORY = PurePosixPath("/var/lib/trt-agent")
_OWN_UNITS = re.compile(r"trt-agent(\.service|-control.*)")
# Opening one of these to writes would undo the sandbox.
_SYSTEM_FOLDERS = {"/", "/boot", "/etc", "/opt", "/run", "/usr", "/var", "/var/lib"}
_TRUSTED_BY_ROOT = ("/etc/trt-agent", "/etc/systemd", "/opt/trt-agent")
_PRIVATE_FOLDERS = ("/tmp", "/var/tmp")


class Refused(Exception):
    pass


def units(config: Config) -> list[str]:
    """The lines of /etc/trt-agent/grants."""
    grants = {("start", config["reclaim_unit"])}
    for model in config["models"].values():
        grants |= {(verb, unit) for unit in model["stop_units"] for verb in ("stop", "start")}
        grants.add(("restart", model["delivery"]["restart_unit"]))
    for _, unit in grants:
        if unit and _OWN_UNITS.fullmatch(unit):
            raise Refused(f"The daemon can't control {unit}. Name your application's unit.")
    return sorted(f"{verb} {unit}" for verb, unit in grants if unit)


def folders(config: Config) -> list[str]:
    """Where the daemon writes, besides the folder that systemd makes for it."""
    wanted = {_path(config["state_dir"])}
    for model in config["models"].values():
        if repository := model["delivery"]["triton"]:
            wanted.add(_path(repository))
        # The file is replaced by a rename, which takes its folder.
        if engine := model["delivery"]["ultralytics"]:
            wanted.add(_path(engine).parent)
    for folder in wanted:
        trusted = any(map(folder.is_relative_to, _TRUSTED_BY_ROOT))
        if trusted or str(folder) in _SYSTEM_FOLDERS or not str(folder).isprintable():
            raise Refused(f"The service may not write to {str(folder)!r}. Use another folder.")
        if any(map(folder.is_relative_to, _PRIVATE_FOLDERS)):
            raise Refused(f"The service has a /tmp of its own, so move {folder} elsewhere.")
    return sorted(str(folder) for folder in wanted if not folder.is_relative_to(_STATE_DIRECTORY))


def drop_in(config: Config) -> list[str]:
    return [
        "# Written by scripts/install from /etc/trt-agent/config.yaml.",
        "[Unit]",
        f"RequiresMountsFor={_quoted(str(_path(config['state_dir'])))}",
        "[Service]",
        *(f"SupplementaryGroups={group}" for group in _application_groups(config)),
        # The dash: one model's missing folder mustn't keep the service from starting.
        *(f"ReadWritePaths={_quoted(f'-{folder}')}" for folder in folders(config)),
    ]


def _application_groups(config: Config) -> list[str]:
    """The daemon must be in this group to give it the traffic socket."""
    group = config.get("application_group")
    if not group:
        return []
    try:
        grp.getgrgid(int(group)) if group.isdecimal() else grp.getgrnam(group)
    except KeyError:
        raise Refused(
            f"There is no group {group}. Create it, or correct application_group."
        ) from None
    return [group]


def unreadable_inputs(config: Config, user: str = _USER) -> Iterator[str]:
    """Yield a warning for each file that a model names and `user` can't read. Needs root."""
    named = (
        path
        for model in config["models"].values()
        for path in (
            model["onnx"],
            model["calibration_cache"],
            *model["plugins"],
            *model["samples"],
        )
    )
    for path in map(_path, sorted(set(filter(None, named)))):
        if any(map(path.is_relative_to, _PRIVATE_FOLDERS)):
            yield f"The service has a /tmp of its own, so move {path} elsewhere."
        elif os.access(path, os.F_OK) and not _may(user, "-r", path):
            parents = [*reversed(path.parents), *reversed(_path(os.path.realpath(path)).parents)]
            closed = next((folder for folder in parents if not _may(user, "-x", folder)), None)
            command = f"setfacl -m u:{user}:x" if closed else "chmod -R a+rX"
            yield (
                f"{user} can't read {path}. Move it to a folder such as /srv, "
                f"or run: {command} {shlex.quote(str(closed or path))}"
            )


def _may(user: str, test: str, path: PurePosixPath) -> bool:
    """Ask the kernel as that user, so that groups and ACLs count."""
    account = pwd.getpwnam(user)
    groups = os.getgrouplist(user, account.pw_gid)
    done = subprocess.run(
        ["test", test, path], user=user, group=account.pw_gid, extra_groups=groups, check=False
    )
    return done.returncode == 0


def _path(text: str) -> PurePosixPath:
    """Without `..`, which systemd refuses."""
    return PurePosixPath(os.path.normpath(text))


def _quoted(path: str) -> str:
    return '"' + path.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


if __name__ == "__main__":
    make = {"units": units, "folders": folders, "drop-in": drop_in}[sys.argv[1]]
    config = json.load(sys.stdin)
    try:
        sys.stdout.writelines(f"{line}\n" for line in make(config))
    except Refused as refusal:
        sys.exit(str(refusal))
    if make is drop_in:
        sys.stderr.writelines(f"warning: {line}\n" for line in unreadable_inputs(config))
