import tomllib

from avconflict.harness.base.files import PACKAGE_FOLDER


def test_the_package_list_matches_the_folders(request):
    def packages(folder, name):
        children = [child for child in folder.iterdir() if (child / "__init__.py").exists()]
        return [name, *(found for child in children for found in packages(child, f"{name}.{child.name}"))]

    project = tomllib.loads((request.config.rootpath / "pyproject.toml").read_text())
    assert project["tool"]["setuptools"]["packages"] == sorted(packages(PACKAGE_FOLDER, "avconflict"))
