"""Numbers in fields, and the palette's contrast."""

import pytest

from app.ui import controls, palette


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("0.00001", "0.00001"),
        ("1e-5", "0.00001"),
        ("123456.75", "123456.75"),
        ("0.123456789", "0.123456789"),
        ("1e-30", "1e-30"),
        ("0,003", "0.003"),
        ("2,5", "2.5"),
        ("10,000", "10000"),
    ],
)
def test_a_number_field_gives_back_what_was_typed(tab, typed, shown):
    tab.fill("Learning rate", typed)
    assert tab.find("Learning rate")[1]["value"] == shown and tab.work.settings.lr == float(shown)


def test_other_commas_are_refused(tab):
    tab.fill("Learning rate", "1,2,3")
    assert "1,2,3" in tab.notices[-1]


def test_a_slider_reads_in_full():
    track = controls.slider("Size", 1234567.5, print, "", [0.00001, 0.1 + 0.2]).children[1]
    assert track.attributes["readings"] == ["0.00001", "0.3", "1,234,567.5"]


def contrast(*colours):
    """WCAG's ratio."""

    def luminance(colour):
        shares = [each / 255 for each in bytes.fromhex(colour[1:])]
        red, green, blue = (x / 12.92 if x <= 0.04045 else ((x + 0.055) / 1.055) ** 2.4 for x in shares)
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue

    darker, lighter = sorted(map(luminance, colours))
    return (lighter + 0.05) / (darker + 0.05)


@pytest.mark.parametrize("colours", [palette.LIGHT, palette.DARK], ids=["light", "dark"])
def test_text_and_fields_stand_out_from_every_ground(colours):
    for ground in (colours.page, colours.card, colours.sunken, colours.tint):
        for ink in (colours.ink, colours.muted, colours.accent, colours.danger, colours.warning):
            assert contrast(ink, ground) >= 4.5, (ink, ground)
    assert contrast(colours.on_accent, colours.accent) >= 4.5
    assert contrast(colours.outline, colours.card) >= 3
