from numba.core import caching

from pivotry.compiled import compiled


def double(value):
    return 2 * value


def test_a_kernel_compiles_where_no_cache_can_be_written(monkeypatch):
    def refuse(locator):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    kernel = compiled(double)
    assert kernel(21) == 42
    assert kernel.stats.cache_path is None
