"""lbsync's image: the Dockerfile's if one has been built, or else a quick one from this Python."""

import json
import os
import re
import sys
import sysconfig
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from tests.lab.nodes.images import libraries, write_image

VARIABLE = "LBSYNC_TEST_IMAGE"
"""Names an archive of the image, which must be called lbsync:VERSION."""
_ROOT = Path(__file__).parents[3]
_PACKAGES = "/opt/lbsync/packages"
_UNUSED = {"site-packages", "dist-packages", "test", "idlelib", "tkinter", "ensurepip"}
_LAUNCHER = "#!/opt/lbsync/bin/python3\nimport sys\nfrom lbsync.cli import main\nsys.exit(main())\n"


def archive(folder):
    """The quick one has the Dockerfile's user and environment, but no cloud's SDK."""
    if built := os.environ.get(VARIABLE):
        return Path(built)
    python = Path(sys.executable).resolve()
    files = {"/opt/lbsync/bin/python3": python, "/opt/lbsync/bin/lbsync": _LAUNCHER}
    files |= {str(path): path for path in _files_in(Path(sysconfig.get_path("stdlib")), _UNUSED)}
    for source in (_ROOT / "lbsync", _ROOT / "providers" / "lbsync_providers"):
        files |= {f"{_PACKAGES}/{path.relative_to(source.parent)}": path for path in _files_in(source)}
    for distribution in _requirements("lbsync").values():
        inside = (each for each in distribution.files if ".." not in each.parts and each.locate().exists())
        files |= {f"{_PACKAGES}/{each}": Path(each.locate()) for each in inside}
    files |= libraries(python, *(path for name, path in files.items() if name.endswith(".so")))
    version = tomllib.loads((_ROOT / "pyproject.toml").read_text())["project"]["version"]
    return write_image(folder / "lbsync.tar", f"lbsync:{version}", files, **_settings())


def _files_in(folder, but=()):
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in but and not name.startswith("config-")]
        paths = (Path(parent, name) for name in names if ".opt-" not in name)
        yield from (path for path in paths if path.exists())


def _requirements(name):
    """The installed distribution of that name and all that it needs, by name."""
    found = {name: metadata.distribution(name)}
    for each in map(Requirement, found[name].requires or ()):
        if not each.marker or each.marker.evaluate({"extra": ""}):
            found |= _requirements(each.name)
    return found


def _settings():
    last_stage = (_ROOT / "Dockerfile").read_text().rpartition("\nFROM ")[2]
    given = dict(re.findall(r"^([A-Z]+) (.*)$", last_stage, re.MULTILINE))
    variables = [*given["ENV"].replace("$PATH", os.defpath).split(), f"PYTHONPATH={_PACKAGES}"]
    return {"Env": variables, "User": given["USER"], "Entrypoint": json.loads(given["ENTRYPOINT"])}
