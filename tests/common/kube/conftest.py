import pytest

from oarlock.common.kube.api import Api
from oarlock.common.kube.credentials import Credentials


@pytest.fixture
def connect():
    """Makes an `Api` from a kubeconfig or from credentials."""
    made = []

    def connect(source, **options):
        made.append(Api(source if isinstance(source, Credentials) else Credentials.load(str(source)), **options))
        return made[-1]

    yield connect
    for api in made:
        api.close()


@pytest.fixture
def api(connect, cluster):
    return connect(cluster.kubeconfig)
