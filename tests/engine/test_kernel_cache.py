from eca_detectors.native import jit
from eca_detectors.operators import step


def test_a_cached_kernel_is_stamped_with_the_helpers_that_it_imports(tmp_path, monkeypatch):
    def stamp():
        jit.source_stamp.cache_clear()
        return jit.source_stamp(tmp_path / "kernel.py")

    monkeypatch.setattr(jit, "_PACKAGE", tmp_path)
    (tmp_path / "deep").mkdir()
    (tmp_path / "kernel.py").write_text("from eca_detectors.helper import fast\n")
    (tmp_path / "helper.py").write_text("from eca_detectors.deep import words\n")
    (tmp_path / "deep" / "words.py").write_text("SIZE = 1\n")
    before = stamp()
    (tmp_path / "unrelated.py").write_text("SIZE = 1\n")
    assert stamp() == before
    (tmp_path / "deep" / "words.py").write_text("SIZE = 2\n")
    assert stamp() != before


def test_numba_compares_that_stamp():
    cache_file = step._extend._cache._cache_file
    assert cache_file._source_stamp == jit.source_stamp(jit.Path(step.__file__))
    assert "_source_stamp" in type(cache_file)._load_index.__code__.co_names
