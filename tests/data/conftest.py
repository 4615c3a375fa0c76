import pytest

from logitkit.data.files import delimited
from logitkit.data.reading import ReadOptions, open_table


@pytest.fixture
def saved(tmp_path):
    def save(content, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return open_table(path, ReadOptions(**options))

    return save


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1500)
    monkeypatch.setattr(delimited, "_FOOTER_CHARACTERS", 50)
