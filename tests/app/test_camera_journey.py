"""Classes from Chromium's fake camera: on the static site with the real encoder, and under the server."""

import csv
import io
import re
import zipfile

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from pytensor_wgpu.cli import main

from ..browser import driving
from . import audit, scenes
from .journey import Playground

pytestmark = pytest.mark.long

NAMES = {"ball": "ball/red 🔴", "box": "test"}
# Keeps every track, to tell whether the camera's light is on.
WATCH_TRACKS = """if (navigator.mediaDevices) {
  const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices)
  window.tracks = []
  navigator.mediaDevices.getUserMedia = async (wanted) => {
    const stream = await open(wanted)
    tracks.push(...stream.getTracks())
    return stream
  }
}"""
AS_DROPPED = """(bytes) => {
  const all = new DataTransfer()
  all.items.add(new File([new Uint8Array(bytes)], "a.jpg"))
  return all
}"""


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    scenes.write_video(path := tmp_path_factory.mktemp("camera") / "scene.y4m", "ball", range(30))
    return path


@pytest.fixture(scope="module")
def chromium(playwright, video):
    fake = ["--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={video}"]
    browser = driving.launch(playwright, [*driving.WEBGPU_FLAGS, *fake, "--deny-permission-prompts"])
    yield browser
    browser.close()


def expect_light(page, is_on):
    page.wait_for_function(
        f"tracks.filter((each) => each.readyState == 'live').length == {int(is_on)}", polling=50
    )


def show(playground, video, scene, numbers):
    """Turns the camera on, with that scene before it."""
    if playground.button("Turn off").count():
        playground.button("Turn off").last.click()
    expect_light(playground.page, False)
    scenes.write_video(video, scene, numbers)
    playground.button("Turn on the camera").last.click()
    expect_playing(playground.page)


def expect_playing(page):
    video = page.locator("video").element_handle()
    page.wait_for_function("(video) => video.currentTime > 0.5", arg=video, polling=50)


def card(playground, number):
    return playground.page.get_by_role("region", name=f"Class {number}", exact=True)


def hold(playground, number, count, down, up):
    card(playground, number).get_by_role("button", name="Hold to record").hover()
    down()
    expect(card(playground, number).locator(".photo-tile").nth(count - 1)).to_be_visible()
    up()


def shares(page):
    rows = [each.rsplit("\n", 1) for each in page.locator(".live-bars li").all_inner_texts()]
    return {name: float(share.rstrip("%")) / 100 for name, share in rows}


def test_from_the_camera_to_live_predictions_on_the_static_site(page, site, video, tmp_path):
    page.context.grant_permissions(["camera"])
    page.add_init_script(WATCH_TRACKS)
    page.emulate_media(reduced_motion="reduce")
    playground = Playground(page, site.url)
    playground.click("Your own photos")
    expect(page.locator(".destination-note")).to_contain_text("stay in this browser")
    for number, name in enumerate(NAMES.values(), 1):
        playground.fill(f"Name of class {number}", name)

    show(playground, video, "ball", range(30))
    card(playground, 1).get_by_role("button", name="Hold to record").click()
    expect(card(playground, 1).locator(".count")).to_have_text("1 picture")
    hold(playground, 1, 8, page.mouse.down, page.mouse.up)
    show(playground, video, "box", range(30))
    card(playground, 2).get_by_role("button", name="Hold to record").focus()
    hold(playground, 2, 8, lambda: page.keyboard.down("Space"), lambda: page.keyboard.up("Space"))
    card(playground, 2).locator(".photo-tile").last.click()
    assert audit.layout_faults(page) + audit.violations(page) == []
    counts = page.locator(".class-card .count").all_inner_texts()

    playground.click("Train on these")
    expect(playground.pace).to_contain_text("Finished")
    expect(page.locator(".layers")).to_contain_text("MobileNet")
    for scene in ("box", "ball"):
        show(playground, video, scene, range(100, 110))
        expect(page.locator(".likeliest")).to_contain_text(NAMES[scene])
        assert shares(page)[NAMES[scene]] > 0.7
    assert audit.layout_faults(page) + audit.violations(page) == []
    playground.click("Confusion")
    expect_light(page, False)
    playground.click("Camera")
    expect_light(page, True)
    playground.click("Freeze")
    expect_light(page, False)

    step = playground.step
    expect(playground.pace).to_contain_text("Finished")
    playground.reload()
    assert playground.step == step and page.evaluate("tracks.length") == 0
    playground.click("Edit the classes")
    expect(page.locator(".class-card .count")).to_have_text(counts)
    expect(playground.control("Name of class 1")).to_have_value(NAMES["ball"])
    examples = zipfile.ZipFile(io.BytesIO(playground.download(lambda: playground.click("Download"))))
    page.keyboard.press("Escape")
    playground.click("Save")
    (run := tmp_path / "run.zip").write_bytes(playground.download(lambda: playground.click("Download Run")))
    page.keyboard.press("Escape")

    examples.extractall(tmp_path)
    files = [sorted(folder.iterdir())[-1] for folder in (tmp_path / "My photos").iterdir() if folder.is_dir()]
    pixels = np.asarray(Image.open(files[0]))
    assert (
        pixels.shape == (256, 256, 3) and pixels[:20, :20].mean() < pixels[:20, -20:].mean()
    )  # not mirrored
    # A blend has probabilities far from 0 and 1, where a difference in the pixels would show.
    Image.blend(*map(Image.open, files), 0.35).save(blend := tmp_path / "blend.jpg")
    for file in (*files, blend):
        before = page.locator(".live-answer").inner_text()
        page.locator("input[name='Choose a picture']").set_input_files(file)
        expect(page.locator(".live-answer")).not_to_have_text(before, use_inner_text=True)
        out = tmp_path / f"{file.stem}.csv"
        assert not main(["predict", str(run), str(file), "--out", str(out)])
        (row,) = csv.DictReader(io.StringIO(out.read_text("utf-8-sig")))
        assert shares(page) == pytest.approx(
            {name: float(row[f"p({name})"]) for name in NAMES.values()}, abs=2e-3
        )


def test_under_the_server_a_refused_camera_leaves_files_and_a_touch_records(chromium, server, video):
    with driving.watched_page(chromium, has_touch=True) as page:
        page.add_init_script(WATCH_TRACKS)
        playground = Playground(page, server.url)
        playground.click("Your own photos", "Turn on the camera")
        expect(page.locator(".camera-problem")).to_contain_text("not allowed to use the camera")
        expect(page.locator(".destination-note")).to_contain_text(
            f"sent to the server 127.0.0.1:{server.port}"
        )
        files = [{"name": f"{n}.jpg", "mimeType": "", "buffer": scenes.jpeg("box", n)} for n in range(3)]
        card(playground, 1).locator("input[type=file]").set_input_files(files)
        dropped = page.evaluate_handle(AS_DROPPED, list(scenes.jpeg("ball", 0)))
        card(playground, 2).dispatch_event("drop", {"dataTransfer": dropped})
        expect(page.locator(".class-card .count")).to_have_text(["3 pictures", "1 picture"])

        page.context.grant_permissions(["camera"])
        playground.click("Try again")
        expect_playing(page)
        card(playground, 2).get_by_role("button", name="Hold to record").tap()
        expect(card(playground, 2).locator(".count")).to_have_text("2 pictures")
        page.keyboard.press("Control+Z")
        expect(card(playground, 2).locator(".count")).to_have_text("1 picture")
        page.evaluate("tracks.at(-1).dispatchEvent(new Event('ended'))")
        expect(page.locator(".camera-problem")).to_contain_text("unplugged")
        expect_light(page, False)
        playground.click("Try again")
        expect_light(page, True)
        page.keyboard.press("Escape")
        expect_light(page, False)

        page.add_init_script("delete Navigator.prototype.mediaDevices")  # as without HTTPS
        expect(playground.pace).to_have_text(re.compile("^Ready"))
        playground.reload()
        playground.click("Edit the classes", "Turn on the camera")
        expect(page.locator(".camera-problem")).to_contain_text("HTTPS")
        expect(page.locator(".class-card .count")).to_have_text(["3 pictures", "1 picture"])
