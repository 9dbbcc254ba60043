"""Says which files make the package. Its metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    # configs/ is installed inside the package, so that the command finds it from any folder.
    packages=[*find_packages(include=["unida_d2*"]), "unida_d2.configs"],
    package_dir={"unida_d2": "unida_d2", "unida_d2.configs": "configs"},
    package_data={
        "unida_d2": ["py.typed"],
        "unida_d2.report": ["*.html"],
        "unida_d2.configs": ["*.yaml", "*/*.yaml"],
    },
    include_package_data=False,
)
