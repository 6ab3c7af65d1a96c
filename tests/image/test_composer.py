import io
import random
import tarfile

import pytest

from tests.kit import archives
from tests.kit.archives import folder, hard_link, program, symlink
from twinbench.core.errors import TwinbenchError
from twinbench.image import cache
from twinbench.image.tree import Tree, members


def read(files):
    data = archives.tar(files)
    return {path: node for path, node, _ in members(io.BytesIO(data), 0, len(data))}


def composed(**packages):
    tree, out = Tree(), io.BytesIO()
    tree.install({name: read(files) for name, files in packages.items()}, lambda *_: None)
    cache.write(tree.nodes, out.write)
    return out.getvalue()


def test_modes_links_and_names_that_differ_by_case_survive():
    files = {"z": program("x", 0o4755, gid=42), "a": hard_link("z"), "tmp": folder(0o1777)}
    files |= {"E/x": "upper", "e/x": "lower", "./": folder(0o700), "s": symlink("/z")}
    image = archives.read_tar(composed(one=files | {"dev/null": archives.entry(tarfile.CHRTYPE)}))
    assert list(image) == [".", "E", "E/x", "a", "e", "e/x", "s", "tmp", "z"]
    assert (image["a"][0].mode, image["a"][0].gid, image["a"][1]) == (0o4755, 42, b"x")
    assert (image["z"][0].islnk(), image["z"][0].linkname) == (True, "a")
    assert (image["."][0].mode, image["tmp"][0].mode, image["s"][0].linkname) == (
        0o755,
        0o1777,
        "/z",
    )
    assert (image["E/x"][1], image["e/x"][1]) == (b"upper", b"lower")
    assert {(info.mtime, info.uname) for info, _ in image.values()} == {(946684800, "")}


def test_no_entry_lies_below_a_symlink():
    image = archives.read_tar(
        composed(
            a={"lib": folder(), "lib/x": "1", "out/etc/y": "2", "abs/z": "3"},
            b={"lib": symlink("usr/lib"), "out": symlink("../../.."), "abs": symlink("/lib")},
        )
    )
    assert [name for name, (info, _) in image.items() if info.isreg()] == [
        "etc/y",
        "usr/lib/x",
        "usr/lib/z",
    ]


@pytest.mark.parametrize(
    "files",
    [
        {"../x": "1"},
        {"a/../../x": "1"},
        {"/etc/x": "1"},
        {"a\nb": "1"},
        {"a": hard_link("../x")},
        {"a": hard_link("absent")},
        {"a": symlink("b"), "b": symlink("a"), "a/x": "1"},
        {"a": "file", "a/x": "1"},
    ],
)
def test_an_entry_that_escapes_or_cannot_exist_is_refused(files):
    with pytest.raises(TwinbenchError):
        composed(one=files)


def test_a_clash_names_both_packages_unless_the_files_are_equal():
    assert archives.read_tar(composed(a={"x": "1"}, b={"x": "1"}))["x"][1] == b"1"
    with pytest.raises(TwinbenchError, match="both a and b hold /x"):
        composed(a={"x": "1"}, b={"x": "2"})


def test_content_crosses_the_writers_buffers_intact():
    rng = random.Random(1)
    files = {f"f{n:02}": rng.randbytes(rng.randrange(1 << 21)) for n in range(16)}
    assert {
        n: content for n, (_, content) in archives.read_tar(composed(a=files)).items() if n != "."
    } == files


@pytest.mark.parametrize("seed", range(30))
def test_input_order_never_changes_the_bytes(seed):
    rng = random.Random(seed)
    folders = ["bin", "usr/bin", "usr/lib", "lib", "lib/Deep", "lib/deep", "opt/é"]
    packages = {"links": {"bin": symlink("usr/bin"), "lib": symlink("/usr/lib")}}
    for number in range(5):
        files = {path: folder(rng.choice([0o755, 0o700])) for path in rng.sample(folders, 3)}
        for index in range(8):
            content = rng.choice([program(rng.randbytes(9), rng.randrange(0o7777)), symlink("x")])
            files[f"{rng.choice(folders)}/{number}-{index}"] = content
        packages[f"p{number}"] = files

    def shuffled(table):
        return dict(rng.sample(list(table.items()), len(table)))

    assert composed(**packages) == composed(
        **shuffled({n: shuffled(f) for n, f in packages.items()})
    )
