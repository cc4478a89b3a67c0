"""Files that need a library, in Chromium: under `panel serve app`, and on the static site."""

import base64
import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect

from ..browser.driving import Site, open_page, watched_page
from ..data.documents import docx, paragraph, parquet, pdf, pictures, saved, xls
from .journey import Playground

pytestmark = pytest.mark.long

FRUIT = pd.DataFrame(
    {
        "picked": pd.to_datetime([i * 7 % 40 for i in range(40)], unit="D", utc=True).tz_convert(
            "Asia/Tokyo"
        ),
        "mass": [i % 2 * 900 + 50 + i * 7 % 13 for i in range(40)],
        "fruit": ["plum", "melón"] * 20,
    }
)
PLAIN = FRUIT.drop(columns="picked")
LINE = "the quick brown fox jumps over the lazy dog"
DROP = """(zone, [name, content]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([Uint8Array.from(atob(content), (each) => each.charCodeAt(0))], name));
    zone.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, composed: true }));
}"""


def test_each_format_is_read(playground):
    facts = playground.page.locator(".facts")
    files = {
        "old.csv": PLAIN.to_csv(index=False).encode("cp1252"),
        "book.pdf": pdf(*[f"{LINE}\n" * 40] * 3),
        "fruit.xls": xls([list(PLAIN), *PLAIN.to_numpy().tolist()]),
        "book.docx": docx(paragraph(LINE) * 120),
        "fruit.xlsx": saved(lambda out: PLAIN.to_excel(out, index=False)),
    }
    for name, content in files.items():
        playground.upload(name, content)
        playground.expect_data(name)
        expect(facts).to_contain_text("bigram" if "book" in name else "50%, majority class")
    playground.upload("shades.parquet", pictures(20))
    playground.expect_data("shades.parquet")
    playground.upload("scan.pdf", pdf(""))
    playground.expect_notice("OCR")
    playground.upload("cut.parquet", parquet(FRUIT)[:-30])
    playground.expect_notice("cut short")

    content = parquet(FRUIT, compression="zstd")
    playground.page.locator(".drop-zone").evaluate(
        DROP, ["fruit.parquet", base64.b64encode(content).decode()]
    )
    playground.expect_data("fruit.parquet")
    playground.train(40)
    playground.click("Try a row")
    predicted = playground.download(lambda: playground.upload("new.parquet", content, "Predict a file"))
    assert "1970-01-01T09:00:00+09:00" in predicted.decode() and "melón" in predicted.decode()


def test_the_readers_are_not_needed_to_start_and_work_offline(site, chromium, tmp_path):
    host = Site(shutil.copytree(site.folder, tmp_path / "site"))
    with watched_page(chromium) as page:
        open_page(page, host.url)
        assert any("panel.txz" in path for path in host.requests)
        assert not [path for path in host.requests if "readers" in path or "parquet" in path]
    with watched_page(chromium, service_workers="allow") as page:
        open_page(page, host.url)
        page.wait_for_function("navigator.serviceWorker.controller", polling=100)
        host.close()
        page.context.set_offline(True)
        playground = Playground(page, host.url)
        playground.upload("fruit.parquet", parquet(FRUIT))
        playground.expect_data("fruit.parquet")
