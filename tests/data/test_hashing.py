import hashlib

from monai_surg.data import hashing
from monai_surg.data.hashing import file_digest, file_sha256, sampled_digest


def test_stored_hashes_of_small_files_stay_as_they_are(tmp_path):
    (path := tmp_path / "a").write_bytes(b"abc")
    assert file_sha256(path) == hashlib.sha256(b"abc").hexdigest()
    assert file_digest(path) == sampled_digest(path) == hashlib.sha256(b"3abc").hexdigest()[:32]


def test_a_large_file_is_hashed_whole_and_once(tmp_path, monkeypatch):
    content = bytearray(40 << 20)
    (path := tmp_path / "stack.nrrd").write_bytes(content)
    before = file_digest(path)
    content[(1 << 20) + 5] = 1  # between the blocks that a sample reads
    with path.open("r+b") as file:
        file.write(content)
    assert before != file_digest(path) == hashlib.sha256(b"41943040" + content).hexdigest()[:32]

    after = file_digest(path)
    hashing._sha256.cache_clear()  # as in a new process
    monkeypatch.setattr(hashlib, "file_digest", None)
    assert file_digest(path) == after
