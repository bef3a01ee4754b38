from contextlib import closing

import pytest

from tests.sources.kafka.mock_cluster import MockCluster


@pytest.fixture
def cluster():
    with closing(MockCluster()) as mock_cluster:
        yield mock_cluster
