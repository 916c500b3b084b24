import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty cache for each test. Returns the folder of its entries."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("NLRELU_CACHE", str(folder))
    return folder / "data"
