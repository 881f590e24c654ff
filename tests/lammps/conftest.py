"""These tests run a real LAMMPS. `make test-lammps` installs it, and builds the plugin."""

import pytest

pytest.register_assert_rewrite("support")


@pytest.fixture(scope="session")
def double(tmp_path_factory):
    """The stored potential in float64, whose small tolerance shows the error of a single row."""
    from support.frozen import stored

    path = tmp_path_factory.mktemp("potential") / "double.safetensors"
    stored("float64").save(path)
    return path
