import pytest

from tests.cluster.local import local_cluster


@pytest.fixture(scope="package")
def client():
    with local_cluster(n_workers=2) as client:
        yield client
