"""What `kmem-archive snapshot` refuses before it reads anything. tests/guest has the rest."""

import pytest

from support import archive


@pytest.mark.parametrize("arguments, complaint", [
    (["now.kmem"], "name the file with -o"), (["-o", ""], "the name is empty"),
    (["--every", "0"], "above 0"), (["--every", "1m", "-d", "0s"], "above 0"),
    (["--every", "often"], "often")])
def test_bad_usage_writes_nothing(tmp_path, arguments, complaint):
    assert complaint in archive("snapshot", *arguments, cwd=tmp_path, status=2).stderr
    assert list(tmp_path.iterdir()) == []
