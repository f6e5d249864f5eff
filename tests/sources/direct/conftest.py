import functools

import pytest

from .decoders import write_decoder


@pytest.fixture(scope="session")
def decoder(tmp_path_factory):
    """The checkpoint of a tiny decoder. A test that changes it takes a copy."""
    made = {}

    def checkpoint(name):
        if name not in made:
            made[name] = write_decoder(name, tmp_path_factory.mktemp("decoder"))
        return made[name]

    return checkpoint


@pytest.fixture(scope="session")
def seeing(tmp_path_factory):
    """The same for a vision-language model."""
    from .seeing import write_seeing

    return functools.cache(lambda name: write_seeing(name, tmp_path_factory.mktemp("seeing")))
