import tomllib

from support.suite import SUITE, python

from avconflict.harness.base.files import PACKAGE_FOLDER


def test_the_package_list_matches_the_folders(request):
    def packages(folder, name):
        children = [child for child in folder.iterdir() if (child / "__init__.py").exists()]
        return [name, *(found for child in children for found in packages(child, f"{name}.{child.name}"))]

    project = tomllib.loads((request.config.rootpath / "pyproject.toml").read_text())
    assert project["tool"]["setuptools"]["packages"] == sorted(packages(PACKAGE_FOLDER, "avconflict"))


def test_a_suite_named_in_a_clone_needs_no_dev_extra_and_keeps_its_gpus_and_the_hub(request):
    script = f"""
import os, sys, pytest
status = pytest.main({[*SUITE[2:], "--collect-only"]})
settings = os.environ["CUDA_VISIBLE_DEVICES"], os.environ["HF_HUB_OFFLINE"]
print("after:", int(status), "hypothesis" in sys.modules, *settings)
"""
    finished = python(request.config.rootpath, "-P", "-c", script, CUDA_VISIBLE_DEVICES="3", HF_HUB_OFFLINE="0")
    assert "after: 0 False 3 0" in finished.output, finished.output
