import hashlib
import json
import shutil

import pytest

from demfi.bundle.gpu_files import EngineEntry, Profile
from demfi.bundle.manifest import Bundle
from demfi.bundle.tensors import TensorSpec, padded_size
from demfi.errors import DemfiError
from tests.bundles import tiny
from tests.conftest import ROOT, TINY_PAPER


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(tiny(TINY_PAPER)[1].folder, tmp_path / "a bundle's 100% 名前")


def edit(folder, change):
    values = json.loads((folder / "manifest.json").read_text())
    change(values)
    (folder / "manifest.json").write_text(json.dumps(values))


def test_a_moved_bundle_reads_back_as_it_was_written(folder):
    written, read = tiny(TINY_PAPER)[1], Bundle.open(folder)
    assert vars(read) == vars(written) | {"folder": folder}
    assert read.sha256 == written.sha256
    assert read.stages["align"].inputs == (
        TensorSpec("flows", "float32", (1, 4, "H", "W")),
        TensorSpec("t", "float32", (1, 1, 1, 1)),
    )


def test_a_manifest_saved_by_a_windows_editor_reads_the_same(folder):
    before = Bundle.open(folder)
    path = folder / "manifest.json"
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert Bundle.open(folder) == before


def test_shapes_follow_the_frame():
    spec = TensorSpec("features", "float16", (1, 8, "H/4", "W"))
    assert spec.shape_at(96, 64) == (1, 8, 16, 96)
    assert spec.bytes_at(96, 64) == 8 * 16 * 96 * 2
    assert padded_size((161, 64)) == (192, 64)


def test_a_folder_without_a_manifest_is_not_a_bundle(tmp_path):
    with pytest.raises(DemfiError, match=r"not a bundle.*demfi export"):
        Bundle.open(tmp_path)


@pytest.mark.parametrize("text", [b"", b'{"format": "demfi-b', b"[]", b"null", b"\xff\x00\xfe", b'{"name": "app"}'])
def test_an_unreadable_manifest_gets_one_line(folder, text):
    (folder / "manifest.json").write_bytes(text)
    with pytest.raises(DemfiError, match=r"^the bundle .* is damaged: manifest\.json [^\n]*demfi export`$"):
        Bundle.open(folder)


@pytest.mark.parametrize(
    "change",
    [
        lambda values: values.pop("boosts"),
        lambda values: values["stages"].pop("align"),
        lambda values: values["files"].pop("encode.onnx"),
        lambda values: values["files"].update({"encode.onnx": 5}),
        lambda values: values.update(boosts="3"),
        lambda values: values.update(precision="fp64"),
        lambda values: values.update(size=[640]),
        lambda values: values.update(size=[0, 33]),
        lambda values: values.update(version="1"),
        lambda values: values.update(weights_sha256=None),
        lambda values: values["settings"].update(channels=0),
        lambda values: values["stages"]["encode"]["inputs"][0].update(shape=[1, 12, "H/0", "W"]),
    ],
)
def test_a_wrong_field_is_damage(folder, change):
    edit(folder, change)
    with pytest.raises(DemfiError, match=r"is damaged|format version is '1'"):
        Bundle.open(folder)


@pytest.mark.parametrize("name", ["../encode.onnx", "{outside}", "sub/encode.onnx", "..\\encode.onnx", "C:x", "..", ""])
def test_a_manifest_cannot_name_a_file_outside_its_folder(folder, name):
    outside = shutil.copy(folder / "encode.onnx", folder.parent)
    name = name.format(outside=outside)

    def redirect(values):
        values["files"][name] = values["files"]["encode.onnx"]
        values["stages"]["encode"]["file"] = name

    edit(folder, redirect)
    with pytest.raises(DemfiError, match="not a plain file name"):
        Bundle.open(folder)


def test_a_newer_format_asks_for_an_upgrade(folder):
    edit(folder, lambda values: values.update(version=3, stages="rearranged"))
    with pytest.raises(DemfiError, match=r"format 3.*upgrade demfi"):
        Bundle.open(folder)


def test_a_missing_or_truncated_graph_is_named(folder):
    (folder / "align.onnx").unlink()
    (folder / "encode.onnx").write_bytes((folder / "encode.onnx").read_bytes()[:-1])
    bundle = Bundle.open(folder)
    with pytest.raises(DemfiError, match=r"align\.onnx is missing"):
        bundle.graph("align")
    with pytest.raises(DemfiError, match=r"encode\.onnx does not match its hash"):
        bundle.graph("encode")


def test_an_engine_is_found_by_its_key_until_its_file_is_replaced(folder):
    plain = Bundle.open(folder)
    for key, plan in (("old", b"1"), ("new", b"2")):
        entry = EngineEntry(stage="encode", sizes=Profile.fixed((64, 32)), precision="fp32", key=key)
        Bundle.open(folder).with_engine("encode.engine", entry, plan)
    bundle = Bundle.open(folder)
    assert (bundle.engine("old"), bundle.engine("new")) == (None, b"2")
    assert bundle.sha256 == plain.sha256


@pytest.mark.parametrize("size", [None, [64, 32]])
def test_the_engines_of_format_1_are_still_found(tmp_path, size):
    folder = shutil.copytree(ROOT / "tests/stored/v1/bundle", tmp_path / "old")
    names = {"a": "encode.engine", "b": "encode-tile.engine", "c": "synthesize.engine", "d": "synthesize-st.engine"}
    hashes = {name: hashlib.sha256(key.encode()).hexdigest() for key, name in names.items()}
    for key, name in names.items():
        (folder / name).write_text(key)
    edit(folder, lambda values: values.update(engines=names, files=values["files"] | hashes, size=size))
    bundle = Bundle.open(folder)
    assert [bundle.engine(key) for key in names] == [b"a", b"b", b"c", b"d"]
    assert [entry.stage for entry in bundle.engines.values()] == ["encode", "encode", "synthesize", "synthesize"]
    entry = bundle.engines["encode.engine"]
    assert (str(entry.sizes), entry.precision, entry.library) == (
        "64x32" if size else "32x32 to 1920x1920",
        "fp32",
        None,
    )
    bundle.save()
    assert Bundle.open(folder) == bundle

    edit(folder, lambda values: values.update(version=1, engines={"a": 5}))
    with pytest.raises(DemfiError, match="is damaged"):
        Bundle.open(folder)
