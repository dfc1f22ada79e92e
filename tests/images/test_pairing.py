import numpy as np
import pytest

from skecog.images import check_paired, list_images, match_images, paired

NAMES = [f"img{n}" for n in range(1, 13)]


@pytest.fixture
def folder(tmp_path):
    for name in NAMES:
        (tmp_path / f"{name}.png").touch()
    return tmp_path


def test_a_folder_follows_the_ids(folder):
    ids = sorted(NAMES) * 2
    assert [file.stem for file in paired(folder, ids)] == ids
    assert [file.stem for file in paired(folder, np.arange(12)[::-1])] == NAMES[::-1]
    assert paired(folder, None) is folder
    with pytest.raises(ValueError, match="match_images.*No image"):
        paired(folder, np.arange(1, 13))


def test_files_in_another_order_than_their_ids_are_refused(folder):
    files = list_images(folder)[0]
    for images in (folder, files, list(map(str, files))):
        check_paired(images, NAMES)
        with pytest.raises(ValueError, match="match_images"):
            check_paired(images, sorted(NAMES))
    with pytest.raises(ValueError, match="'img12', but image 3"):  # as in a training fold
        check_paired(files[[0, 4, 5, 6, 11]], ["img1", "a", "b", "img12", "c"])


def test_numbers_that_only_count_the_images_pass():
    files = [f"{n}.png" for n in range(1, 6)]
    assert paired(files, range(5)) is files
    with pytest.raises(ValueError, match="match_images"):
        paired(files, [2, 1, 3, 4, 5])


def test_linked_folders_are_followed_once(tmp_path):
    for name in ("stimuli/houses/h.png", "elsewhere/f.png"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    folder = tmp_path / "stimuli"
    (folder / "faces").symlink_to(tmp_path / "elsewhere")
    (folder / "houses/up").symlink_to(folder)
    (tmp_path / "elsewhere/top").symlink_to(tmp_path)
    assert list_images(folder, recursive=True)[1] == ["faces/f.png", "houses/h.png"]
    (folder / "homes").symlink_to(folder / "houses")
    assert match_images(["h"], folder)[0].samefile(folder / "houses/h.png")
