import numba
import pytest

from meanprocess.kernels._loop import _compiled


def double(number):
    return 2 * number


@pytest.mark.parametrize("ending", ["nbi", "nbc"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_damaged_cache_is_compiled_again(ending, share, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert _compiled(double)(2) == 4
    (file,) = tmp_path.rglob(f"*.{ending}")
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    assert _compiled(double)(2) == 4
    mended = _compiled(double)
    assert mended(2) == 4
    assert mended.stats.cache_hits
