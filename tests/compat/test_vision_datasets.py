"""torchvision's data sets and files, on small ones made here."""

import gzip
import hashlib
import io
import os
import pickle
import struct
import tarfile
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from PIL import Image

import pytensor_wgpu as pw
from pytensor_wgpu.compat.vision import archives, datasets, folders, image_files, images, transforms
from pytensor_wgpu.compat.vision.random_geometry import RandomHorizontalFlip
from pytensor_wgpu.utils.data import DataLoader

PIXELS = np.random.default_rng(0).integers(256, size=(4, 3, 32, 32), dtype=np.uint8)
DIGITS, LABELS = PIXELS[:, 0, :28, :28], np.array([3, 1, 4, 1], np.uint8)


class Files(SimpleHTTPRequestHandler):
    def send_header(self, keyword, value):
        promises_more = keyword == "Content-Length" and "short" in self.path
        super().send_header(keyword, str(int(value) + 5) if promises_more else value)

    def log_message(self, *args):
        pass


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder, and its address."""
    (folder := tmp_path / "served").mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(Files, directory=folder))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield folder, f"http://127.0.0.1:{server.server_port}/"
    server.shutdown()
    server.server_close()


def md5(content):
    return hashlib.md5(content).hexdigest()


@pytest.fixture
def mnist(served, monkeypatch):
    resources = []
    arrays = DIGITS, LABELS, DIGITS[:2], LABELS[:2]
    for (name, _), array in zip(datasets.MNIST.resources, arrays, strict=True):
        header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        (served[0] / name).write_bytes(content := gzip.compress(header + array.tobytes()))
        resources.append((name, md5(content)))
    monkeypatch.setattr(datasets.MNIST, "mirrors", [served[1] + "gone/", served[1]])
    monkeypatch.setattr(datasets.MNIST, "resources", resources)
    return datasets.MNIST


def test_mnist_is_downloaded_once_into_torchvisions_folders(mnist, served, tmp_path):
    with pytest.raises(RuntimeError, match="download=True"):
        mnist(tmp_path)
    train = mnist(tmp_path, download=True, target_transform=str)
    assert train.data.tolist() == DIGITS.tolist() and train.targets.dtype is pw.int64
    assert (train[2][0].mode, train[2][1], train.class_to_idx["4 - four"]) == ("L", "4", 4)

    for each in served[0].iterdir():
        each.unlink()
    (labels := tmp_path / "MNIST/raw/t10k-labels-idx1-ubyte").unlink()  # its .gz is still there
    test = mnist(tmp_path, train=False, download=True)
    assert [label for _, label in test] == [3, 1]
    test.data, test.targets = test.data[test.targets == 1], [7]
    assert (len(test), np.array(test[0][0]).tolist(), test[0][1]) == (1, DIGITS[1].tolist(), 7)
    labels.write_bytes(labels.read_bytes()[:-1])
    with pytest.raises(pw.Error, match="cut short"):
        mnist(tmp_path, train=False)


@pytest.mark.parametrize("has_pillow", [True, False])
def test_a_tutorials_batches_need_no_pillow_and_no_read_back(
    has_pillow, mnist, tmp_path, webgpu, monkeypatch
):
    for module in (images, image_files):
        monkeypatch.setattr(module, "has_pillow", lambda: has_pillow)
    steps = [
        RandomHorizontalFlip(1),
        transforms.Pad(1),
        transforms.ToTensor(),
        transforms.Normalize(0.5, 0.25),
    ]
    before = pw.stats().readbacks
    ((inputs, labels),) = DataLoader(mnist(tmp_path, True, transforms.Compose(steps), download=True), 4)
    assert inputs.is_cuda and pw.stats().readbacks == before and labels.tolist() == [3, 1, 4, 1]
    expected = np.pad(DIGITS[..., ::-1], ((0, 0), (1, 1), (1, 1)))
    np.testing.assert_allclose(inputs[:, 0].numpy(), (expected / 255 - 0.5) / 0.25, atol=1e-6)
    image_files.save_image(inputs.cpu()[0] / 4 + 0.5, file := io.BytesIO(), "png")
    assert np.array(Image.open(file)).tolist() == np.dstack([expected[0]] * 3).tolist()


def test_a_wrong_or_broken_download_is_not_kept(served, tmp_path):
    (served[0] / "short").write_bytes(b"half")
    (served[0] / "page").write_bytes(b"Please log in")
    for name, checksum, message in [("short", None, "5 bytes early"), ("page", md5(b""), "wrong checksum")]:
        with pytest.raises(pw.Error, match=message):
            archives.download_url(served[1] + name, tmp_path / "kept", md5=checksum)
    assert os.listdir(tmp_path / "kept") == []


def write_tar(path, files, kind=tarfile.REGTYPE):
    with tarfile.open(path, "w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.type = len(content), kind
            tar.addfile(member, io.BytesIO(content))


def as_python_2_pickles(rows):
    """Bytes were strings there, and NumPy's module had another name."""

    def text(content):
        return b"T" + struct.pack("<I", len(content)) + content

    dtype = b"cnumpy\ndtype\n" + text(b"u1") + b"K\0K\1\x87R(K\3" + text(b"|") + b"NNNK\0K\0K\0tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85" + text(b"b") + b"\x87R"
    state = b"(K\1K%cM\0\x0c\x86" % len(rows) + dtype + b"\x89" + text(rows.tobytes()) + b"tb"
    return b"\x80\2}(" + text(b"data") + array + state + text(b"labels") + b"](K\1K\0eu."


def test_cifar_is_read_without_running_its_pickles(served, tmp_path):
    class Removes:
        def __reduce__(self):
            return os.remove, (str(served[0] / "small.tar.gz"),)

    files = {
        "first": as_python_2_pickles(PIXELS[:2]),
        "second": pickle.dumps({"data": PIXELS[2:].reshape(2, -1), "fine_labels": [0, 0]}, 4),
        "meta": pickle.dumps({"names": ["cat", "dog"]}),
        "test": pickle.dumps({"data": Removes()}),
    }
    write_tar(served[0] / "small.tar.gz", {f"cifar-10-batches-py/{name}": x for name, x in files.items()})

    class Small(datasets.CIFAR10):
        url, tgz_md5 = served[1] + "small.tar.gz", archives.calculate_md5(served[0] / "small.tar.gz")
        train_list = tuple((name, md5(files[name])) for name in ("first", "second"))
        test_list = (("test", md5(files["test"])),)
        meta = {"filename": "meta", "key": "names", "md5": md5(files["meta"])}  # noqa: RUF012

    train = Small(tmp_path, transform=images.pil_to_tensor, download=True)
    assert (train.data.shape, train.targets, train.class_to_idx["dog"]) == ((4, 32, 32, 3), [1, 0, 0, 0], 1)
    assert [image.tolist() for image, _ in train] == PIXELS.tolist()
    with pytest.raises(pw.Error, match=r"asks for \w+\.remove"):
        Small(tmp_path, train=False)
    assert (served[0] / "small.tar.gz").exists()


def test_an_archive_writes_only_files_and_only_inside_its_folder(tmp_path):
    write_tar(tmp_path / "up.tgz", {"../out": b"x"})
    write_tar(tmp_path / "link.tar.gz", {"link": b""}, tarfile.SYMTYPE)
    (tmp_path / "damaged.gz").write_bytes(gzip.compress(b"x" * 99)[:-9])
    with zipfile.ZipFile(tmp_path / "up.zip", "w") as archive:
        archive.writestr("a/fine", "y")
        archive.writestr("a/../../out", "x")
    causes = {
        "up.tgz": "outside",
        "up.zip": "outside",
        "link.tar.gz": "is a link",
        "damaged.gz": "cannot unpack",
    }
    for name, message in causes.items():
        with pytest.raises(pw.Error, match=message):
            archives.extract_archive(tmp_path / name, tmp_path / "to")
    assert not (tmp_path / "out").exists() and os.listdir(tmp_path / "to") == ["a"]
    assert (tmp_path / "to/a/fine").read_text() == "y"


def test_a_folder_for_each_class(tmp_path):
    for name in ("dog/b.PNG", "dog/a/deep.bmp", "cat/z.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(DIGITS[0]).save(tmp_path / name)
    (tmp_path / "dog/notes.txt").write_text("woof")
    found = folders.ImageFolder(tmp_path, images.pil_to_tensor)
    assert [os.path.basename(path) for path, _ in found.imgs] == ["z.png", "b.PNG", "deep.bmp"]
    assert (found.classes, found.targets, found[2][0].shape) == (["cat", "dog"], [0, 1, 1], (3, 28, 28))
    assert list(folders.DatasetFolder(tmp_path, os.path.getsize, ".txt", allow_empty=True)) == [(4, 1)]
    with pytest.raises(FileNotFoundError, match="cat has no usable file"):
        folders.DatasetFolder(tmp_path, open, ".txt")
    with pytest.raises(FileNotFoundError, match="has no folders"):
        folders.ImageFolder(tmp_path / "cat")


def test_fake_data_follow_their_index():
    first, shifted = (list(datasets.FakeData(3, (3, 4, 5), random_offset=each)) for each in (0, 1))
    assert first[1:] == shifted[:2] and first[0] != first[1] and first[0][0].size == (5, 4)


def test_images_are_written_and_read_again(tmp_path):
    image_files.write_png(pw.tensor(PIXELS[0]), tmp_path / "bytes.png")
    image_files.save_image(pw.tensor(PIXELS[0]) / 255, tmp_path / "floats.png")
    for source in (tmp_path / "bytes.png", image_files.read_file(tmp_path / "floats.png")):
        assert image_files.decode_image(source).tolist() == PIXELS[0].tolist()
    assert image_files.read_image(tmp_path / "bytes.png", "gray").shape == (1, 32, 32)
    with pytest.raises(pw.Error, match="cannot decode"):
        image_files.decode_image(pw.tensor(LABELS))


def test_a_grid_has_each_image_in_its_cell(device):
    batch, expected = DIGITS[:3, None, :4, :3].astype(np.float32), np.full((3, 11, 9), 0.5)
    for image, (top, left) in zip(batch, [(1, 1), (1, 5), (6, 1)], strict=True):
        expected[:, top : top + 4, left : left + 3] = (image - image.min()) / np.ptp(image)
    grid = image_files.make_grid(list(pw.tensor(batch)), 2, 1, normalize=True, scale_each=True, pad_value=0.5)
    np.testing.assert_allclose(grid.numpy(), expected, atol=1e-6)
