"""The GitHub workflows, as far as they can be checked without GitHub."""

import zipfile
from importlib.metadata import version

from tests.deploy.tools import ROOT, container, run, template
from tests.lab.binaries import binary

PACKAGE = "bash", "scripts/package_release.sh"


def test_actionlint_finds_nothing():
    workflows = sorted((ROOT / ".github" / "workflows").iterdir())
    assert [each.name for each in workflows] == ["ci.yaml", "release.yaml"]
    run(binary("actionlint"), f"-shellcheck={binary('shellcheck')}", *workflows)


def test_a_release_has_a_wheel_and_a_chart_that_names_its_image(tmp_path):
    release = version("lbsync")
    run(*PACKAGE, release, "example.com/team/lbsync", tmp_path)
    objects = template("--set=dryRun=true,alerts.enabled=true", chart=tmp_path / f"lbsync-{release}.tgz")
    assert container(objects["Deployment"])["image"] == f"example.com/team/lbsync:{release}"
    assert objects["PrometheusRule"]["spec"]["groups"]
    with zipfile.ZipFile(tmp_path / f"lbsync-{release}-py3-none-any.whl") as wheel:
        assert "lbsync_providers/gcp/__init__.py" in wheel.namelist()


def test_a_tag_that_is_not_the_packages_version_is_refused(tmp_path):
    done = run(*PACKAGE, "9.9.9", "example.com/team/lbsync", tmp_path, check=False)
    assert (done.returncode, "9.9.9" in done.stderr) == (2, True)
    assert not list(tmp_path.iterdir())
